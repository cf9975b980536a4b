export const add = /* lua */ `
local function takeFields(job, new)
  job.classes, job.tags, job.priority = new.classes, new.tags, new.priority
  for _, tag in ipairs(job.tags or {}) do call('ZADD', base .. 'tag:' .. tag, job.created, job.id) end
  return new.runAt and math.max(now, new.runAt + offset) or after(new.delay or 0)
end

local function create(new)
  local job = {
    id = new.id, queue = new.queue, name = new.name, scheduledFor = new.scheduledFor,
    dedupe = new.dedupe, debounce = new.debounce, concurrency = new.concurrency, rate = new.rate,
    created = stamp(), attempt = 1, version = 0,
  }
  if job.dedupe then call('HSET', base .. 'dedupe', job.dedupe, job.id) end
  if job.debounce then
    job.debouncedSince = now
    call('RPUSH', debounceKey(job), job.id)
  end
  enqueue(job, math.min(takeFields(job, new), now + (new.maxWait or math.huge))).isNew = true
  save(job, 'call', new.call)
end

local function takeOver(job, new)
  -- A worker that has fetched it must ask before it starts, and will be refused.
  if job.token then endClaim(job) end
  withdraw(job)
  untag(job)
  local latest = job.debouncedSince + (new.maxWait or math.huge)
  enqueue(job, math.max(now, math.min(takeFields(job, new), latest)))
  save(job, 'call', new.call)
end

local function existingJobFor(new)
  local holder = new.dedupe and call('HGET', base .. 'dedupe', new.dedupe)
  if holder and holder ~= new.parent then return holder end
  local lastId = new.debounce and call('LINDEX', debounceKey(new), -1)
  local last = lastId and load(lastId)
  if last and not last.hasStarted and not isFinished(last) then
    takeOver(last, new)
    return last.id
  end
end

promoteDue()
local ids, queues = {}, {}
for index, new in ipairs(input) do
  local known = resolve(new.id)
  local id = known and known.id or existingJobFor(new)
  if not id then
    create(new)
    queues[new.queue] = true
  elseif not known and new.isAnnounced then
    call('HSET', base .. 'aliases', new.id, id)
    call('SADD', base .. 'aliases:' .. id, new.id)
  end
  ids[index] = id or new.id
end
for queue in pairs(queues) do call('SADD', base .. 'queues', queue) end
return ids
`;

/** The caller has applied these tickets. Gives new ones for jobs that have changed meanwhile. */
export const confirm = /* lua */ `
for _, ticket in ipairs(input) do
  local job = ticket.version and load(ticket.id)
  local isGone = ticket.version and (not job or job.state == 'cancelled' and not job.token)
  if isGone or job and job.version ~= ticket.version and not job.token and not isFinished(job) then
    syncAgain(ticket.id, ticket.queue)
  else
    call('ZREM', base .. 'unsynced', ticket.id .. ' ' .. ticket.queue)
    if job and job.state == 'waiting' and not job.lane then publish('jobs ' .. job.queue) end
  end
end
`;
