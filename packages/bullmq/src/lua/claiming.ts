/** What a worker can fetch from a queue. */
export const survey = /* lua */ `
promoteDue()
if controlsOf(input).isPaused then return { ready = 0, lanes = {} } end
return { ready = call('ZCARD', base .. 'ready:' .. input), lanes = lanesOf(input) }
`;

/** Gives the tickets that bring the first parked jobs of the lanes back to the front. */
export const unpark = /* lua */ `
local heads = {}
for _, lane in ipairs(input.lanes) do
  local last = math.min(lane.room, input.limit) - 1
  local members = call('ZRANGE', laneKey(input.queue, lane.lane), 0, last, 'WITHSCORES')
  for index = 1, #members, 2 do
    heads[#heads + 1] = { member = members[index], rank = tonumber(members[index + 1]) }
  end
end
table.sort(heads, function(a, b)
  return a.rank < b.rank or a.rank == b.rank and a.member < b.member
end)
local count = math.min(#heads, input.limit)
for index = 1, count do
  local ticket = emitTicket(load(heads[index].member:sub(STAMP_LENGTH + 1)))
  ticket.isParked, ticket.isFirst = nil, true
end
return count
`;

/** BullMQ has handed out these tickets. Claims the jobs that may run, and puts the rest back. */
export const take = /* lua */ `
local isPaused = controlsOf(input.queue).isPaused
local jobs = {}
for _, id in ipairs(input.ids) do
  local fields = call('HMGET', jobKey(id), 'record', 'call')
  local job = fields[1] and cjson.decode(fields[1])
  if job and job.state == 'waiting' and not job.token then
    jobs[#jobs + 1] = { job = job, call = fields[2], due = tonumber(job.due) }
  else
    syncAgain(id, input.queue)
  end
end
table.sort(jobs, function(a, b)
  return a.job.priority > b.job.priority or a.job.priority == b.job.priority and a.due < b.due
end)

local startsTaken = {}
local function mayRun(job)
  local kind = job.classes and job.name .. '\\n' .. table.concat(job.classes, '\\n') or job.name
  if isPaused or not input.runnable[kind] or isBlocked(job) then return false end
  if not (job.concurrency or job.rate) then return true end

  local first = call('ZRANGE', laneKey(job.queue, laneOf(job)), 0, 0, 'WITHSCORES')
  local priority = first[1] and -first[2]
  if priority and (priority > job.priority or priority == job.priority and first[1] < job.due) then
    return false
  end
  local taken = startsTaken[job.rate or ''] or 0
  if freePlaces(job.concurrency) == 0 or freeStarts(job.rate) <= taken then return false end
  if job.concurrency then call('SADD', base .. 'holders:' .. job.concurrency, job.id) end
  if job.rate then startsTaken[job.rate] = taken + 1 end
  return true
end

local claims, leases = {}, {}
for _, fetched in ipairs(jobs) do
  local job = fetched.job
  withdraw(job)
  if #claims < input.limit and mayRun(job) then
    job.token = input.token
    leases[#leases + 1] = realNow + input.leaseDuration
    leases[#leases + 1] = job.id
    claims[#claims + 1] = {
      id = job.id, name = job.name, call = fetched.call, priority = job.priority,
      attempt = job.attempt, crashes = job.crashes, loneCrashes = job.loneCrashes,
      scheduledFor = job.scheduledFor,
      mustAsk = (job.debounce or job.concurrency or job.rate or job.hasLapsed) and true,
    }
  else
    park(job)
    publish('poll')
  end
  save(job)
end
if #leases > 0 then call('ZADD', base .. 'leases', unpack(leases)) end
return claims
`;

export const start = /* lua */ `
local function tryStart(claim)
  local job = load(claim.id)
  if not job or job.token ~= claim.token or isFinished(job) then return false end
  if job.state == 'running' then return true end
  if controlsOf(job.queue).isPaused then return false end
  local starts, _, onSchedule = freeStarts(job.rate)
  if starts == 0 then return false end
  if onSchedule then
    call('HSET', base .. 'rates', job.rate, onSchedule + limits.rate[job.rate].interval)
    publish('poll')
  end
  job.startedAt, job.hasStarted = realNow, true
  setState(job, 'running')
  save(job)
  return true
end

local started = {}
for index, claim in ipairs(input) do started[index] = tryStart(claim) end
return started
`;

export const renew = /* lua */ `
local statuses = {}
for index, claim in ipairs(input.claims) do
  local job = load(claim.id)
  if job and job.token == claim.token then
    call('ZADD', base .. 'leases', realNow + input.leaseDuration, job.id)
    statuses[index] = isFinished(job) and 'finished' or 'held'
  else
    statuses[index] = 'lost'
  end
end
return statuses
`;

export const patch = /* lua */ `
local job = load(input.id)
if not job or job.token ~= input.token or isFinished(job) then return end
if input.startedAt then
  job.startedAt, job.hasStarted = input.startedAt, true
  setState(job, 'running')
end
if input.isAlone ~= nil then job.isAlone = input.isAlone end
save(job, unpack(input.fields))
`;

export const settle = /* lua */ `
local counts = {}
local function count(job, outcome)
  counts[job.queue] = counts[job.queue] or {}
  counts[job.queue][outcome] = (counts[job.queue][outcome] or 0) + 1
end

local function storeCounts()
  local minute = math.floor(realNow / 60000)
  for queue, outcomes in pairs(counts) do
    local key = base .. 'hour:' .. queue
    for outcome, amount in pairs(outcomes) do
      if call('HINCRBY', key, minute .. ' ' .. outcome, amount) == amount then
        for _, field in ipairs(call('HKEYS', key)) do
          if tonumber(field:match('%d+')) < minute - 60 then call('HDEL', key, field) end
        end
      end
    end
  end
end

local function holdRate(job, delay)
  local rate = limits.rate[job.rate or '']
  if not rate then return end
  local stored = tonumber(call('HGET', base .. 'rates', job.rate)) or 0
  call('HSET', base .. 'rates', job.rate, math.max(stored, after(delay) + rate.tolerance))
end

local function decide(job, settlement)
  local outcome = settlement.type
  if settlement.errorName or outcome == 'completed' then
    if job.errorName then call('HDEL', jobKey(job.id), 'error') end
    job.errorName = settlement.errorName
  end
  job.recovered = settlement.recovered or job.recovered
  if outcome == 'completed' or outcome == 'dead' then
    finish(job, outcome, settlement.keep)
    count(job, outcome == 'completed' and job.recovered and 'recovered' or outcome)
  elseif outcome == 'requeue' then
    park(job)
    publish('poll')
  else
    if outcome == 'retry' then
      job.attempt = job.attempt + 1
      count(job, 'retried')
    else
      holdRate(job, settlement.delay)
    end
    if outcome == 'retry' or settlement.attempt then
      job.crashes, job.loneCrashes, job.hasLapsed = nil, nil, nil
    end
    enqueue(job, after(settlement.delay))
  end
end

local function settleOne(settlement)
  local job = load(settlement.id)
  if not job then return false end
  local isHeld = job.token == settlement.token
  if not isHeld then
    if job.decidedBy == settlement.token and settlement.type == job.decision then
      if isFinished(job) and not job.token then emitTicket(job) end
      return true
    end
    if settlement.type ~= 'completed' or job.state == 'completed' or job.state == 'cancelled' then
      return false
    end
    -- A success counts even after its claim was lost.
    if job.state == 'dead' then leaveDeadLetters(job) else withdraw(job) end
  end

  local decides = not (isHeld and isFinished(job))
  if isHeld then endClaim(job) end
  local fields = decides and settlement.fields or {}
  if decides then
    job.decidedBy, job.decision = settlement.token, settlement.type
    decide(job, settlement)
  end
  if settlement.attempt then
    fields[#fields + 1] = 'attempts'
    fields[#fields + 1] = withAttempt(job, settlement.attempt)
  end
  save(job, unpack(fields))
  if isFinished(job) and not job.token then emitTicket(job) end
  return decides
end

promoteDue()
local decided = {}
for index, settlement in ipairs(input) do decided[index] = settleOne(settlement) end
storeCounts()
return decided
`;
