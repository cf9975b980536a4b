import { EXPIRY_GRACE_MILLIS, MAX_ATTEMPTS_KEPT } from 'nestjs-async/internal/engine';

/** For a queue that no process has declared. */
const DEFAULT_KEEP_FINISHED = 24 * 3_600_000;

/** How a job ends: its keys go to the next job, and its record is kept, expires or is erased. */
export const FINISHING = /* lua */ `
local function unblock(id)
  local job = id and load(id)
  if job and job.isBlocked then requeue(job) end
end

local function releaseDebounce(job)
  if job.debounce and call('LREM', debounceKey(job), 1, job.id) == 1 then
    unblock(call('LINDEX', debounceKey(job), 0))
  end
end

local function releaseDedupe(job)
  if job.dedupe and call('HGET', base .. 'dedupe', job.dedupe) == job.id then
    call('HDEL', base .. 'dedupe', job.dedupe)
  end
end

-- The cancelled job has ended, so the next job of its key may start.
local function releaseStopping(job)
  if job.dedupe and call('SREM', base .. 'stopping:' .. job.dedupe, job.id) == 1 then
    unblock(call('HGET', base .. 'dedupe', job.dedupe))
  end
end

-- The ids of the unfinished jobs with the key. Beside the usual one, a workflow may be running its undos.
local function dedupeHolders(key)
  local holders = { call('HGET', base .. 'dedupe', key) or nil }
  for _, id in ipairs(call('SMEMBERS', base .. 'stopping:' .. key)) do
    local job = load(id)
    if job and not isFinished(job) then holders[#holders + 1] = id end
  end
  return holders
end

local function untag(job)
  for _, tag in ipairs(job.tags or {}) do call('ZREM', base .. 'tag:' .. tag, job.id) end
end

local function unlist(job)
  untag(job)
  for _, link in ipairs(job.parents or {}) do call('ZREM', base .. 'children:' .. link.id, job.id) end
  call('ZREM', base .. 'expiring', job.id)
end

-- The record stays a little longer, for whoever is waiting for the job to finish.
local function expire(job)
  unlist(job)
  job.isExpired, job.expiresAt = true, math.min(job.expiresAt, realNow)
  call('ZADD', base .. 'expired', job.expiresAt + ${EXPIRY_GRACE_MILLIS}, job.id)
  save(job)
end

local function keepFor(job, keep)
  job.keep, job.expiresAt = nil, realNow + math.ceil(keep)
  if keep == 0 then return expire(job) end
  defer('ZADD', 'expiring', string.format('%d', job.expiresAt), job.id)
end

local function endClaim(job)
  defer('SREM', 'claims:' .. job.worker, job.id)
  if job.concurrency then
    call('SREM', base .. 'holders:' .. job.concurrency, job.id)
    publish('work', kindOf(job))
    -- Other methods may share the limit.
    publish('work', 'poll')
  end
  job.token, job.worker, job.startedAt, job.isAlone = nil, nil, nil, nil
  save(job)
  if not isFinished(job) then return end
  if job.keep then keepFor(job, job.keep) end
  releaseDebounce(job)
  releaseStopping(job)
end

local function settingsOf(queue) return readJson('declared', queue) or {} end

local function scheduleDeadExpiry(queue)
  local keep, first = settingsOf(queue).keepDead, firstScore(base .. 'dead:' .. queue)
  if not (keep and first) then return call('ZREM', base .. 'dead-expiry', queue) end
  call('ZADD', base .. 'dead-expiry', math.floor(first / 1000) + keep, queue)
end

local function deadGroup(job)
  return cjson.encode({ job.queue, job.name, job.errorName or 'Error' })
end

local function leaveDeadLetters(job)
  call('ZREM', base .. 'dead', job.id)
  call('ZREM', base .. 'dead:' .. job.queue, job.id)
  if call('HINCRBY', base .. 'dead-groups', deadGroup(job), -1) <= 0 then
    call('HDEL', base .. 'dead-groups', deadGroup(job))
  end
end

-- Makes a dead letter unfinished again.
local function revive(job)
  leaveDeadLetters(job)
  for _, link in ipairs(job.parents or {}) do countChild(link, 'dead', -1, {}) end
  job.finishedAt, job.runAt = nil, job.runAt + offset
end

-- For a job that is not queued. If it is claimed, it keeps its id and its keys until the claim ends.
local function finish(job, state, keep, outcome)
  job.state, job.suspendedFor = state, nil
  job.finishedAt, job.runAt = realNow, job.runAt - offset
  save(job)
  releaseDedupe(job)
  if job.token then
    if job.dedupe then call('SADD', base .. 'stopping:' .. job.dedupe, job.id) end
    tellWorker(job)
  else
    releaseDebounce(job)
    if job.isWorkflow then releaseStopping(job) end
  end
  if job.parents then
    for _, link in ipairs(job.parents) do countEnd(job, link, outcome or {}) end
  end

  if state == 'dead' then
    local failed = stamp()
    call('ZADD', base .. 'dead', failed, job.id)
    call('ZADD', base .. 'dead:' .. job.queue, failed, job.id)
    call('HINCRBY', base .. 'dead-groups', deadGroup(job), 1)
    return scheduleDeadExpiry(job.queue)
  end
  keep = keep or settingsOf(job.queue).keepFinished or ${DEFAULT_KEEP_FINISHED}
  if job.token then job.keep = keep else keepFor(job, keep) end
end

-- Attempts are kept as lines of JSON.
local function addAttempt(job, attempt)
  local lines = job.attemptsKept and call('HGET', jobKey(job.id), 'attempts') or ''
  job.attemptsKept = (job.attemptsKept or 0) + 1
  if job.attemptsKept > ${MAX_ATTEMPTS_KEPT} then
    job.attemptsKept = ${MAX_ATTEMPTS_KEPT}
    lines = lines:sub(lines:find('\\n', 1, true) + 1)
  end
  save(job, 'attempts', lines .. attempt .. '\\n')
end

-- For a job that is not claimed.
local function erase(job)
  if job.state == 'dead' then
    leaveDeadLetters(job)
  elseif not isFinished(job) then
    dequeue(job)
    releaseDedupe(job)
    releaseDebounce(job)
    if job.isWorkflow then releaseStopping(job) end
    for _, link in ipairs(job.parents or {}) do countChild(link, 'cancelled', 1) end
  end
  if job.isExpired then call('ZREM', base .. 'expired', job.id) else unlist(job) end
  if job.hasAliases then
    callWithAll('HDEL', base .. 'aliases', call('SMEMBERS', base .. 'aliases:' .. job.id))
    call('UNLINK', base .. 'aliases:' .. job.id)
  end
  if job.isWorkflow or job.hasHadChildren then
    for _, name in ipairs({ 'entries', 'entry-order', 'signals', 'signal-keys', 'groups', 'child-ids' }) do
      call('UNLINK', base .. name .. ':' .. job.id)
    end
  end
  deleteRecord(job)
end

local hasDroppedHistory

-- Deletes the oldest history, to make room in a full Redis. False if there is none left.
local function dropHistory(count)
  local oldest = {}
  for _, name in ipairs({ 'all:completed', 'all:cancelled' }) do
    local found = call('ZRANGE', base .. name, 0, count - 1, 'WITHSCORES')
    for index = 1, #found, 2 do
      oldest[#oldest + 1] = { key = base .. name, id = found[index], created = tonumber(found[index + 1]) }
    end
  end
  table.sort(oldest, function(a, b) return a.created < b.created end)
  local tried, stopping = math.min(#oldest, count), 0
  for index = 1, tried do
    local job = load(oldest[index].id)
    if not job then
      call('ZREM', oldest[index].key, oldest[index].id)
    elseif job.token then
      stopping = stopping + 1
    elseif job.isWatched and job.finishedAt + ${EXPIRY_GRACE_MILLIS} > realNow then
      expire(job)
    else
      erase(job)
    end
  end
  hasDroppedHistory = tried > stopping
  return hasDroppedHistory
end
`;
