import { CANCEL_SIGNAL } from 'nestjs-async/internal/engine';

/** What reaches a workflow from outside: signals, and the ends of its children. */
export const INBOXES = /* lua */ `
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

local function isCancelling(job)
  return job.isWorkflow and call('SISMEMBER', base .. 'signal-keys:' .. job.id, '${CANCEL_SIGNAL}') == 1
end

-- Whether a cancel only asks the job to end, since it may have steps to undo.
local function endsItself(job) return job.isWorkflow and (job.token or job.hasEntries) and true or nil end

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
