import { JOB_STATES } from 'nestjs-async/internal/engine';
import { FORMAT } from './prelude.js';

/** For how long a claim of format 2 lasted after its last renewal. */
const FORMER_LEASE = 8000;

/**
 * One step from format 2, or from nothing, to today's. The steps that are left are a list in Redis,
 * so any process goes on where another was killed. No other script runs until the last is done.
 */
export const migrate = /* lua */ `
if state[1] == '${FORMAT}' then return { isDone = true } end
if state[1] then return { otherFormat = state[1] } end
local stepsKey, FORMER = base .. 'migration', 'format 2'

-- Every script of format 2 starts by reading the hash "meta". Once that is a string, they all fail
-- before they write, so a process of that release can change nothing more.
local function begin()
  local meta = call('HMGET', base .. 'meta', 'offset', 'stamp')
  call('HSET', base .. 'state', 'offset', meta[1] or 0, 'stamp', meta[2] or 0, 'controls', realNow)
  call('SET', base .. 'meta', '${FORMAT}')
  local function plan(step) call('RPUSH', stepsKey, cjson.encode(step)) end
  for _, queue in ipairs(call('SMEMBERS', base .. 'queues')) do
    plan({ name = 'queue', queue = queue })
    for _, state in ipairs({ ${JOB_STATES.map((state) => `'${state}'`).join(', ')} }) do
      plan({ name = 'jobs', index = 'index:' .. state .. ':' .. queue })
    end
  end
  plan({ name = 'jobs', index = 'expired' })
  plan({ name = 'schedules' })
  plan({ name = 'mirror' })
end

-- Its process may still be running the job. So the claim goes to a worker that stands for all such
-- processes, and that is evicted as any other is when its lease is over.
local function keepClaim(job)
  local leaseEnd = tonumber(call('ZSCORE', base .. 'leases', job.id)) or 0
  local seenAt = math.max((readJson('heartbeats', FORMER) or {}).lastSeenAt or 0, leaseEnd - ${FORMER_LEASE})
  call('HSET', base .. 'heartbeats', FORMER, cjson.encode({
    id = FORMER, lease = ${FORMER_LEASE}, revision = 0, startedAt = 0, registered = '0', lastSeenAt = seenAt,
  }))
  call('HSET', base .. 'workers', FORMER, '{"host":"","pid":0,"queues":[],"methods":{}}')
  call('SADD', base .. 'claims:' .. FORMER, job.id)
  job.worker, job.token = FORMER, '0'
  if job.dedupe and isFinished(job) then call('SADD', base .. 'stopping:' .. job.dedupe, job.id) end
end

local function convert(job, isExpired)
  local hasOptions = job.dedupe or job.debounce or job.concurrency or job.rate or job.priority ~= 0
  job.setup, job.isExpired = hasOptions and FORMER or nil, isExpired or nil
  job.hasAliases = call('EXISTS', base .. 'aliases:' .. job.id) == 1 or nil
  job.queued, job.runAt = not isFinished(job) and job.due or nil, math.ceil(job.runAt)
  job.due, job.lane, job.version, job.hasStarted, job.graceEnd = nil, nil, nil, nil, nil
  job.decidedBy, job.decision = nil, nil
  if job.token then keepClaim(job) elseif not isFinished(job) then enqueue(job) end
  if job.state == 'dead' then
    call('ZADD', base .. 'dead', call('ZSCORE', base .. 'dead:' .. job.queue, job.id), job.id)
  end
  if not isFinished(job) then mirrorAnew(job.queue .. ':' .. job.id) end
  save(job)
end

-- Each gives true if it has to run again.
local steps = {}

function steps.queue(step)
  local queue = step.queue
  call('HSETNX', base .. 'declared', queue, '{}')
  local counts = call('HGETALL', base .. 'hour:' .. queue)
  for index = 1, #counts, 2 do
    local minute, outcome = counts[index]:match('(%d+) (%a+)')
    call('HINCRBY', base .. 'outcomes:' .. minute, cjson.encode({ queue, '', outcome }), counts[index + 1])
    call('ZADD', base .. 'outcome-minutes', minute, minute)
  end
  for _, lane in ipairs(call('SMEMBERS', base .. 'lanes:' .. queue)) do
    call('UNLINK', base .. 'lane:' .. lane .. queue)
  end
  for _, name in ipairs({ 'hour:', 'lanes:', 'ready:', 'parked:' }) do call('UNLINK', base .. name .. queue) end
end

function steps.jobs(step)
  -- The jobs stay in this index, unless a delayed one has become due and moves to one that is done.
  local first = step.done or 0
  local ids = call('ZRANGE', base .. step.index, first, first + BATCH - 1)
  step.done = first + #ids
  for _, id in ipairs(ids) do
    local job = load(id)
    if job then
      local listed = job.state
      convert(job, step.index == 'expired')
      if not job.isExpired then
        registerName(job.queue, job.name)
        if job.state == listed then
          append(changesOfIndexes(listed, job.queue, job.name).added, job.created, id)
        elseif listed == 'delayed' then
          step.done = step.done - 1
        end
      end
    end
  end
  return #ids == BATCH
end

function steps.schedules(step)
  local keys = call('ZRANGEBYLEX', base .. 'schedule-keys', step.after or '-', '+', 'LIMIT', 0, BATCH)
  for _, key in ipairs(keys) do
    local row = readJson('schedules', key)
    -- cjson refuses the escape of a lone surrogate.
    local entry = cjson.decode((row.entry:gsub('\\\\ud[89a-f]%x%x', '\\\\ufffd')))
    local job, cadence = entry.job, entry.cadence
    row.cadence = cadence.every and string.format('%.0f', cadence.every) or cadence.zone .. ' ' .. cadence.cron
    row.tags = job.tags and job.tags[1] and job.tags or nil
    for _, tag in ipairs(row.tags or {}) do call('ZADD', base .. 'schedule-tag:' .. tag, 0, key) end
    if next(job.keys or {}) or (job.priority or 0) ~= 0 then
      row.entry = row.entry:gsub('"job":{', '"job":{"setup":"' .. FORMER .. '",', 1)
    end
    call('HSET', base .. 'schedules', key, cjson.encode(row))
    step.after = '(' .. key
  end
  return #keys == BATCH
end

function steps.mirror()
  local members = call('ZRANGE', base .. 'unsynced', 0, BATCH - 1)
  for _, member in ipairs(members) do
    local id, queue = member:match('^(%S+) (.*)$')
    mirrorAnew(queue .. ':' .. id)
  end
  callWithAll('ZREM', base .. 'unsynced', members)
  return #members == BATCH
end

if call('TYPE', base .. 'meta').ok ~= 'string' then
  begin()
  return {}
end
local json = call('LPOP', stepsKey)
if json then
  local step = cjson.decode(json)
  if steps[step.name](step) then call('LPUSH', stepsKey, cjson.encode(step)) end
  return {}
end
call('UNLINK', base .. 'busy', base .. 'delayed', base .. 'leases')
call('HSET', base .. 'state', 'format', '${FORMAT}')
return { isDone = true }
`;
