/** Puts jobs where they wait for their time or for a worker, and takes them out. */
export const WAITING = /* lua */ `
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
      and call('SISMEMBER', base .. 'stopping:' .. job.dedupe, job.id) == 0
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
