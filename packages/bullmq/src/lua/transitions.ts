import { EXPIRY_GRACE_MILLIS, MAX_ATTEMPTS_KEPT } from 'nestjs-async/internal/engine';

/** For a queue that no process has declared. */
const DEFAULT_KEEP_FINISHED = 24 * 3_600_000;

const LIMITS = /* lua */ `
local declaredLimits = {}
local function limitOf(type, key)
  if not key then return nil end
  local field = type .. ' ' .. key
  if declaredLimits[field] == nil then declaredLimits[field] = readJson('limits', field) or false end
  return declaredLimits[field] or nil
end

local function freePlaces(key)
  local limit = limitOf('concurrency', key)
  return limit and math.max(0, limit.max - call('SCARD', base .. 'holders:' .. key)) or math.huge
end

local function rateTime(field) return tonumber(call('HGET', base .. 'rates', field)) or 0 end

-- For how long a postponed job still holds its rate key.
local function heldFor(key) return key and math.max(0, rateTime('held ' .. key) - now) or 0 end

-- The generic cell rate algorithm: "rates" has the time at which each limit's next start is on
-- schedule. Starts may be early by a twentieth of the period, which makes up for late ones.
-- Gives how many may start now, and if none may, how long it is until one does.
local function freeTokens(key)
  local limit, hold = limitOf('rate', key), heldFor(key)
  if not limit then return hold > 0 and 0 or math.huge, hold > 0 and hold or nil end
  local slack = now + limit.per / 20 - math.max(now, rateTime(key))
  if slack < 0 or hold > 0 then return 0, math.max(hold, math.ceil(-slack)) end
  return math.floor(slack * limit.max / limit.per) + 1
end

-- A negative count gives tokens back.
local function takeTokens(key, count)
  local limit = limitOf('rate', key)
  if not limit then return end
  call('HSET', base .. 'rates', key, math.max(now, rateTime(key)) + count * limit.per / limit.max)
end

-- How many jobs with these limits may start now, and when their rate limit opens.
local function roomFor(limited)
  local tokens, opensIn = freeTokens(limited.rate)
  return math.min(freePlaces(limited.concurrency), tokens), opensIn
end
`;

const WAITING = /* lua */ `
-- Jobs wait with those of their kind, so a claim never reads past jobs that it cannot take.
local function kindOf(job)
  return cjson.encode({
    job.queue, job.name, job.setup or '', job.concurrency or false, job.rate or false,
    unpack(job.classes or {}),
  })
end

local function parseKind(kind)
  local parts = cjson.decode(kind)
  return {
    queue = parts[1], name = parts[2], setup = parts[3], concurrency = parts[4] or nil,
    rate = parts[5] or nil, classes = { unpack(parts, 6) },
  }
end

-- A due job's member sorts by when it became due, and ends with its id.
local TIME_LENGTH = 15
local ID_START = TIME_LENGTH + STAMP_LENGTH + 1
local function delayedMember(job) return (job.queued or job.created) .. job.id end
local function dueMember(job) return string.format('%015d', job.runAt) .. delayedMember(job) end
local function dueKey(job, kind)
  return base .. (job.isBlocked and 'blocked-jobs:' or 'ready-jobs:') .. kind
end

local changedKinds = {}
local function writeKinds()
  for kind, queue in pairs(changedKinds) do
    local kindsKey = base .. 'due-kinds:' .. queue
    if call('EXISTS', base .. 'ready-jobs:' .. kind, base .. 'blocked-jobs:' .. kind) > 0 then
      if call('SADD', kindsKey, kind) == 1 then call('SADD', base .. 'due-queues', queue) end
    elseif call('SREM', kindsKey, kind) == 1 and call('EXISTS', kindsKey) == 0 then
      call('SREM', base .. 'due-queues', queue)
    end
    local first = firstScore(base .. 'delayed-jobs:' .. kind)
    if first then
      call('ZADD', base .. 'delayed-kinds', first, kind)
    else
      call('ZREM', base .. 'delayed-kinds', kind)
    end
  end
  changedKinds = {}
end

local function debounceKey(job) return base .. 'debounce:' .. job.debounce end

local function waitsForEarlierJob(job)
  return job.debounce and call('LINDEX', debounceKey(job), 0) ~= job.id
    or job.dedupe and call('EXISTS', base .. 'stopping:' .. job.dedupe) == 1
end

-- Takes a job out of wherever it waits.
local function dequeue(job)
  if job.token or isFinished(job) then return end
  local kind = kindOf(job)
  changedKinds[kind] = job.queue
  if job.state == 'delayed' then
    call('ZREM', base .. 'delayed-jobs:' .. kind, delayedMember(job))
  else
    call('ZREM', dueKey(job, kind), dueMember(job))
    if job.priority ~= 0 then call('ZREM', base .. 'prioritized:' .. job.queue, job.id) end
  end
  job.isBlocked = nil
end

-- With no time, the job keeps the place that it had.
local function enqueue(job, runAt)
  if runAt then job.runAt, job.queued = runAt, job.state and stamp() end
  local kind = kindOf(job)
  changedKinds[kind] = job.queue
  if job.runAt > now then
    job.state = 'delayed'
    call('ZADD', base .. 'delayed-jobs:' .. kind, job.runAt, delayedMember(job))
    if job.runAt - now < 1000 then publish('work', 'poll') end
  else
    job.state, job.suspendedFor, job.isBlocked = 'waiting', nil, waitsForEarlierJob(job) or nil
    call('ZADD', dueKey(job, kind), 0 - job.priority, dueMember(job))
    if job.priority ~= 0 then call('ZADD', base .. 'prioritized:' .. job.queue, job.runAt, job.id) end
    if not job.isBlocked then publish('work', kind) end
  end
  save(job)
end

local function requeue(job, runAt)
  dequeue(job)
  enqueue(job, runAt)
end

-- Moves delayed jobs whose time has come, of all kinds or of the given ones. True if there are more.
local function promoteDue(kinds)
  local left = BATCH
  for _, kind in ipairs(kinds or upTo(base .. 'delayed-kinds', now, BATCH)) do
    local key = base .. 'delayed-jobs:' .. kind
    changedKinds[kind] = parseKind(kind).queue
    local members = upTo(key, now, left)
    callWithAll('ZREM', key, members)
    for _, member in ipairs(members) do
      -- One whose record someone has deleted must not stop the others.
      local job = load(member:sub(STAMP_LENGTH + 1))
      if job then enqueue(job) end
    end
    left = left - #members
    if left == 0 then break end
  end
  writeKinds()
  return left == 0
end
`;

const INBOXES = /* lua */ `
local function growInbox(job)
  job.inboxVersion = (job.inboxVersion or 0) + 1
  if job.suspendedFor then requeue(job, math.min(now, job.runAt)) end
  tellWorker(job)
  save(job)
end

-- False if the workflow already has the signal.
local function deliver(job, signal)
  if call('SADD', base .. 'signal-keys:' .. job.id, signal.dedupe) == 0 then return false end
  local stored = { key = signal.key, value = signal.value, dedupe = signal.dedupe, at = now - job.storedAt }
  call('RPUSH', base .. 'signals:' .. job.id, cjson.encode(stored))
  growInbox(job)
  return true
end

local function noChildren() return { total = 0, completed = 0, recovered = 0, dead = 0, cancelled = 0 } end

-- Changes one of a parent's counts. A link names the parent's creation, as its id can be used again.
local function countChild(link, count, amount, outcome)
  local parent = load(link.id)
  if not parent or parent.created ~= link.created then return end
  local group = readJson('groups:' .. parent.id, link.group) or noChildren()
  parent.children, amount = parent.children or noChildren(), amount * (link.times or 1)
  group[count], parent.children[count] = group[count] + amount, parent.children[count] + amount
  if link.wantsOutcome and outcome then group.result, group.error = outcome.result, outcome.error end
  call('HSET', base .. 'groups:' .. parent.id, link.group, cjson.encode(group))
  save(parent)
  tellFollowers(parent)
  local ended = group.completed + group.recovered + group.dead + group.cancelled
  if count ~= 'total' and amount > 0 and ended == group.total then growInbox(parent) end
end

local function countOf(job)
  return job.state == 'completed' and job.recovered and 'recovered' or job.state
end

-- The outcome has the result and the error that this script has yet to write.
local function countEnd(job, link, outcome)
  if link.wantsOutcome then
    local stored = call('HMGET', jobKey(job.id), 'result', 'error')
    outcome = { result = outcome.result or stored[1] or nil, error = outcome.error or stored[2] or nil }
  end
  countChild(link, countOf(job), 1, outcome)
end
`;

const FINISHING = /* lua */ `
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
  releaseDebounce(job)
  if job.dedupe and call('SREM', base .. 'stopping:' .. job.dedupe, job.id) == 1 then
    unblock(call('HGET', base .. 'dedupe', job.dedupe))
  end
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

-- For a job that is not queued. If it is claimed, it keeps its keys until the claim ends.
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
  job.expiresAt = realNow + math.ceil(keep)
  if keep == 0 then return expire(job) end
  defer('ZADD', 'expiring', string.format('%d', job.expiresAt), job.id)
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
  for index = 1, math.min(#oldest, count) do
    local job = load(oldest[index].id)
    if not job then
      call('ZREM', oldest[index].key, oldest[index].id)
    elseif job.token or job.isWatched and job.finishedAt + ${EXPIRY_GRACE_MILLIS} > realNow then
      expire(job)
    else
      erase(job)
    end
  end
  hasDroppedHistory = #oldest > 0
  return hasDroppedHistory
end
`;

/** The steps by which a job changes its state. */
export const TRANSITIONS = LIMITS + WAITING + INBOXES + FINISHING;
