import { CANCEL_SIGNAL, PROMOTE_SIGNAL } from 'nestjs-async/internal/engine';

/** Gives those of the queues that have never been declared or had a job. */
export const unknownQueues = /* lua */ `
local unknown = {}
for _, queue in ipairs(input) do
  if call('SISMEMBER', base .. 'queues', queue) == 0 then unknown[#unknown + 1] = queue end
end
return unknown
`;

export const declare = /* lua */ `
for _, queue in ipairs(input.queues) do
  call('SADD', base .. 'queues', queue.name)
  if not (input.isTentative and settingsOf(queue.name).keepFinished) then
    call('HSET', base .. 'declared', queue.name, cjson.encode(queue))
    scheduleDeadExpiry(queue.name)
  end
end

for _, limit in ipairs(input.limits) do
  local field = limit.type .. ' ' .. limit.key
  local old = readJson('limits', field)
  if not (old and (input.isTentative or old.max == limit.max and old.per == limit.per)) then
    call('HSET', base .. 'limits', field, cjson.encode({ max = limit.max, per = limit.per }))
    -- Tokens that are owed are paid back at the new rate.
    local ahead = old and limit.type == 'rate' and rateTime(limit.key) - now or 0
    if ahead > 0 then
      local scale = (limit.per / limit.max) / (old.per / old.max)
      call('HSET', base .. 'rates', limit.key, now + ahead * scale)
    end
    publish('work', 'poll')
  end
end
`;

/** Applies `change` to each job that meets the `ActionTerms`, and counts those for which it gives true. */
const FOR_EACH = /* lua */ `
local states = input.states and {}
for _, name in ipairs(input.states or {}) do states[name == 'delayed' and 'waiting' or name] = true end

local function meetsTerms(job, id)
  if input.isExact and job.id ~= id then return false end
  local tags = {}
  for _, tag in ipairs(job.tags or {}) do tags[tag] = true end
  for _, tag in ipairs(input.tags or {}) do
    if not tags[tag] then return false end
  end
  local before, suspension = input.finishedBefore, input.suspension
  if states and not states[job.state == 'delayed' and 'waiting' or job.state] then return false end
  if before and not (job.finishedAt and job.finishedAt < before) then return false end
  return not suspension
    or job.suspendedFor and job.runAt - offset == suspension.runAt and (job.inboxVersion or 0) == suspension.version
end

local function changeEach(change)
  local count, wasClaimed = 0, false
  for _, id in ipairs(input.ids) do
    local job = resolve(id)
    if job and meetsTerms(job, id) and change(job) then count = count + 1 end
    wasClaimed = wasClaimed or job ~= nil and job.token ~= nil
  end
  return { count = count, wasClaimed = wasClaimed }
end
`;

/** `retryJob` gives false for a job that is not dead, or cannot have its keys back. */
const RETRY_JOB = /* lua */ `${FOR_EACH}
local function takeKeys(job)
  local lastId = job.debounce and call('LINDEX', debounceKey(job), -1)
  local last = lastId and load(lastId)
  if last and not isFinished(last) then return false end
  if job.dedupe and #dedupeHolders(job.dedupe) > 0 then return false end
  if job.dedupe then call('HSET', base .. 'dedupe', job.dedupe, job.id) end
  if job.debounce then call('RPUSH', debounceKey(job), job.id) end
  return true
end

local newest = {}
for _, id in ipairs(input.ids) do
  local job = resolve(id)
  local key = job and job.state == 'dead' and meetsTerms(job, id) and (job.dedupe or job.debounce)
  if key then newest[key] = math.max(newest[key] or 0, tonumber(job.created)) end
end

local function retryJob(job)
  local isOutdated = tonumber(job.created) < (newest[job.dedupe or job.debounce or ''] or 0)
  if job.state ~= 'dead' or isOutdated or not takeKeys(job) then return false end
  if input.entries then writeEntries(job, input.entries) end
  revive(job)
  job.attempt, job.crashes, job.loneCrashes, job.hasLapsed, job.recovered = 1, nil, nil, nil, nil
  enqueue(job, now)
  return true
end
`;

export const cancel = /* lua */ `${RETRY_JOB}
local function cancelJob(job)
  if endsItself(job) then
    if job.state == 'delayed' then requeue(job, math.min(now, job.runAt)) end
    return deliver(job, { key = '${CANCEL_SIGNAL}', dedupe = '${CANCEL_SIGNAL}' })
  end
  dequeue(job)
  finish(job, 'cancelled')
  return true
end

return changeEach(function(job)
  if not isFinished(job) then return cancelJob(job) end
  if not (states and job.isWorkflow and retryJob(job)) then return false end
  -- No worker sees it between the retry and the cancel, so the failed step is not repeated.
  cancelJob(job)
  return true
end)
`;

export const promote = /* lua */ `${FOR_EACH}
return changeEach(function(job)
  if job.state ~= 'delayed' or job.runAt <= now then return false end
  if job.suspendedFor then
    return deliver(job, { key = '${PROMOTE_SIGNAL}', dedupe = '${PROMOTE_SIGNAL}' .. stamp() })
  end
  requeue(job, now)
  return true
end)
`;

export const retry = /* lua */ `${RETRY_JOB}
return changeEach(retryJob)
`;

export const remove = /* lua */ `${FOR_EACH}
return changeEach(function(job)
  if job.token then return false end
  erase(job)
  return not (job.expiresAt and job.expiresAt <= realNow)
end)
`;

export const control = /* lua */ `
local controls = controlsOf(input.queue)
for name, value in pairs(input.change) do controls[name] = value end
call('HSET', base .. 'controls', input.queue, cjson.encode(controls))
call('HSET', base .. 'state', 'controls', stamp())
publish('work', 'poll')
`;
