/** Gives the queues that were not known yet, and adds them if `input.adds`. */
export const register = /* lua */ `
local unknown = {}
for _, queue in ipairs(input.queues) do
  if call('SISMEMBER', base .. 'queues', queue) == 0 then unknown[#unknown + 1] = queue end
  if input.adds then call('SADD', base .. 'queues', queue) end
end
return unknown
`;

/** Without `input.keep`, which has `keepFinished` by queue, it gives the queues that it needs. */
export const cancel = /* lua */ `
local count, wasClaimed, queues = 0, false, {}
for _, id in ipairs(input.ids) do
  local job = resolve(id)
  if job and not input.keep then
    queues[job.queue] = true
  elseif job and not isFinished(job) and input.keep[job.queue] then
    withdraw(job)
    finish(job, 'cancelled', input.keep[job.queue])
    if job.token then publish('cancelled') else sync(job) end
    save(job)
    count = count + 1
  end
  wasClaimed = wasClaimed or job ~= nil and job.token ~= nil
end
return { count = count, wasClaimed = wasClaimed, queues = queues }
`;

export const promote = /* lua */ `
promoteDue()
return changeEach(input.ids, function(job)
  if job.state ~= 'delayed' then return false end
  withdraw(job)
  enqueue(job, now)
  save(job)
  return true
end)
`;

export const retry = /* lua */ `
local function takeKeys(job)
  if job.debounce and call('EXISTS', debounceKey(job)) == 1 then return false end
  if job.dedupe and call('HSETNX', base .. 'dedupe', job.dedupe, job.id) == 0 then return false end
  if job.debounce then call('RPUSH', debounceKey(job), job.id) end
  return true
end

promoteDue()
return changeEach(input.ids, function(job)
  if job.state ~= 'dead' or not takeKeys(job) then return false end
  leaveDeadLetters(job)
  job.attempt, job.crashes, job.loneCrashes = 1, nil, nil
  job.finishedAt, job.recovered, job.hasLapsed = nil, nil, nil
  enqueue(job, now)
  save(job)
  return true
end)
`;

/** A cancelled job whose body has not stopped yet must go on holding its keys. */
export const remove = /* lua */ `
local wanted = {}
for _, state in ipairs(input.states) do wanted[state] = true end
return changeEach(input.ids, function(job)
  local holdsKeys = job.startedAt and (job.debounce or job.concurrency or job.rate)
  if isFinished(job) then
    if not wanted[job.state] or holdsKeys then return false end
    if job.token then endClaim(job) end
  elseif job.token or not (wanted.waiting or wanted.delayed) then
    return false
  end
  erase(job)
  return true
end)
`;

export const control = /* lua */ `
local controls = controlsOf(input.queue)
for name, value in pairs(input.change) do controls[name] = value end
call('HSET', base .. 'controls', input.queue, cjson.encode(controls))
call('HSET', base .. 'meta', 'controls', stamp())
publish('poll')
`;
