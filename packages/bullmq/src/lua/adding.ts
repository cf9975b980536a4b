import { TENANT_PREFIX } from 'nestjs-async/internal/engine';

// How far past `maxmemory` the calls of running jobs may take Redis. Clients' buffers count as used
// memory, and would take up the whole share of a small Redis.
const RESERVE_SHARE = 0.05;
const LEAST_RESERVE_BYTES = 4 * 1024 * 1024;

/** Gives an id for each job. A full Redis stores none, and the answer says whether to try again. */
export const add = /* lua */ `
local function fitsReserve()
  for _, new in ipairs(input) do
    if not new.usesReserve then return false end
  end
  local used, max = memoryUse()
  return used and used - max < math.max(max * ${RESERVE_SHARE}, ${LEAST_RESERVE_BYTES})
end

if isFull then
  local hasMadeRoom = dropHistory(math.max(#input, 50))
  if hasMadeRoom or not fitsReserve() then return { isFull = true, hasMadeRoom = hasMadeRoom } end
end

-- Gives when the call is due.
local function takeFields(job, new)
  job.classes, job.tags, job.priority = new.classes, new.tags, new.priority
  for _, tag in ipairs(job.tags or {}) do call('ZADD', base .. 'tag:' .. tag, job.created, job.id) end
  save(job, 'call', new.call)
  local runAt = new.runAt and math.max(now, math.ceil(new.runAt) + offset) or after(new.delay or 0)
  return new.maxWait and math.min(runAt, job.debouncedSince + math.ceil(new.maxWait)) or runAt
end

local function create(new)
  local job = {
    id = new.id, queue = new.queue, name = new.name, setup = new.setup, created = stamp(),
    dedupe = new.dedupe, debounce = new.debounce, concurrency = new.concurrency, rate = new.rate,
    attempt = 1, scheduledFor = new.scheduledFor, isWorkflow = new.isWorkflow,
    storedAt = new.isWorkflow and now, debouncedSince = new.debounce and now,
  }
  if job.dedupe then call('HSET', base .. 'dedupe', job.dedupe, job.id) end
  if job.debounce then call('RPUSH', debounceKey(job), job.id) end
  enqueue(job, takeFields(job, new))
  return job
end

local function jobWithId(new)
  local job = resolve(new.id)
  if not (job and new.isChosenId and job.expiresAt and job.expiresAt <= realNow) then return job end
  if job.id ~= new.id then
    call('HDEL', base .. 'aliases', new.id)
    call('SREM', base .. 'aliases:' .. job.id, new.id)
    return nil
  end
  -- Format 2 let a job expire before its body had stopped. The id must not run twice at once.
  if job.token then return job end
  erase(job)
end

local function jobWithKey(new)
  local holderId = new.dedupe and call('HGET', base .. 'dedupe', new.dedupe)
  local holder = holderId and load(holderId)
  if holder and isCancelling(holder) then
    call('SADD', base .. 'stopping:' .. new.dedupe, holder.id)
  elseif holder and holder.id == new.caller then
    holder.dedupe = nil
    save(holder)
  elseif holder then
    return holder
  end

  local lastId = new.debounce and call('LINDEX', debounceKey(new), -1)
  local last = lastId and load(lastId)
  if not last or last.token then return nil end
  local hasRun = last.attemptsKept or last.attempt > 1 or last.hasEntries or last.suspendedFor
  if hasRun and last.isWorkflow then return nil end
  dequeue(last)
  if hasRun then
    finish(last, 'cancelled')
    return nil
  end
  untag(last)
  enqueue(last, takeFields(last, new))
  mirrorAnew(last.queue .. ':' .. last.id)
  return last
end

local function adopt(parent, job, new)
  local link = new.parent
  link.created, link.formerNames, parent.hasHadChildren = parent.created, nil, true
  call('HSET', base .. 'child-ids:' .. parent.id, new.id, job.id)
  job.parents = job.parents or {}
  -- All the calls of a large group can be duplicates of one job.
  local last = job.parents[#job.parents]
  if last and last.created == link.created and last.group == link.group then
    last.times, last.wantsOutcome = (last.times or 1) + 1, last.wantsOutcome or link.wantsOutcome
  else
    table.insert(job.parents, link)
  end
  if not job.isExpired then call('ZADD', base .. 'children:' .. parent.id, job.created, job.id) end
  save(job)
  countChild(link, 'total', 1)
  if isFinished(job) then countEnd(job, link, {}) end
end

local function tenantTagOf(job)
  local found
  for _, tag in ipairs(job.tags or {}) do
    if tag:find('${TENANT_PREFIX}', 1, true) == 1 then found = tag end
  end
  return found
end

local taken
-- A job that has the call's own key is of the same method, in another release.
local function noteIfTaken(new, holder)
  if not (holder and new.isChosenId) then return end
  local own, theirs = tenantTagOf(new), tenantTagOf(holder)
  local tenant = theirs and own ~= theirs and own or nil
  if holder.name == new.name and not tenant then return end
  if new.dedupe and new.dedupe == holder.dedupe or new.debounce and new.debounce == holder.debounce then return end
  taken = taken or {}
  table.insert(taken, { id = new.id, name = new.name, call = new.call, holder = holder.name, tenant = tenant })
  return taken[#taken]
end

local function isFormerName(link, name)
  for _, former in ipairs(link.formerNames or {}) do
    if former == name then return true end
  end
end

local function addOne(new)
  local parent = new.parent and load(new.parent.id)
  local earlierChild = parent and call('HGET', base .. 'child-ids:' .. parent.id, new.id)
  if earlierChild then
    noteIfTaken(new, new.isChosenId and load(earlierChild))
    return earlierChild
  end

  local known = jobWithId(new)
  -- A call that is refused for its id has nothing to do with the job that has that id.
  local refusal = noteIfTaken(new, known)
  if refusal and parent and (refusal.tenant or not isFormerName(new.parent, known.name)) then return known.id end
  local job = known or jobWithKey(new) or create(new)
  if not known and job.id ~= new.id and (new.isAnnounced or new.isChosenId) then
    call('HSET', base .. 'aliases', new.id, job.id)
    call('SADD', base .. 'aliases:' .. job.id, new.id)
    job.hasAliases = true
    save(job)
  end
  if new.isWatched and not job.isWatched then
    job.isWatched = true
    save(job)
  end
  if parent then adopt(parent, job, new) end
  return job.id
end

local ids = {}
for index, new in ipairs(input) do ids[index] = addOne(new) end
return { ids = ids, taken = taken }
`;
