import { MAX_BATCH_BYTES } from 'nestjs-async/internal';

const CENTURY = 100 * 365 * 24 * 3_600_000;

/**
 * `input.kinds` says for each kind whether the worker can run it. If the queue has due jobs of a
 * kind that is not among them, nothing is claimed, and the answer names all of its kinds.
 */
export const claim = /* lua */ `
-- Nobody would free the claims of a worker that is not registered.
local isRegistered = call('HEXISTS', base .. 'heartbeats', input.worker) == 1
if not isRegistered or controlsOf(input.queue).isPaused then return { jobs = {} } end

local kindsKey = base .. 'due-kinds:' .. input.queue
local kinds, toPromote = call('SMEMBERS', kindsKey), {}
for _, kind in ipairs(upTo(base .. 'delayed-kinds', now, BATCH)) do
  if parseKind(kind).queue == input.queue then
    kinds[#kinds + 1] = kind
    if input.kinds[kind] then toPromote[#toPromote + 1] = kind end
  end
end
for _, kind in ipairs(kinds) do
  if input.kinds[kind] == nil then return { jobs = {}, kinds = kinds } end
end
local hasMore = false
if #toPromote > 0 then
  hasMore = promoteDue(toPromote)
  kinds = call('SMEMBERS', kindsKey)
end

-- Merges the kinds' sets. Each source reads its set a page at a time, and "sources" is sorted so
-- that the one with the best next job is last.
local sources, opensIn = {}, nil
local function goesBefore(a, b)
  return a.rank < b.rank or a.rank == b.rank and a.member < b.member
end

local function mayStart(source)
  if not (source.concurrency or source.rate) then return true end
  local room, wait = roomFor(source)
  if wait then opensIn = math.min(opensIn or wait, wait) end
  return room > 0
end

local function offer(source)
  if source.at > #source.page then
    local last = source.taken + math.max(source.taken, math.ceil(input.limit / #kinds))
    source.page, source.at = call('ZRANGE', source.key, source.taken, last, 'WITHSCORES'), 1
  end
  if #source.page == 0 then return end
  source.member, source.rank = source.page[source.at], tonumber(source.page[source.at + 1])
  local low, high = 1, #sources + 1
  while low < high do
    local middle = math.floor((low + high) / 2)
    if goesBefore(source, sources[middle]) then low = middle + 1 else high = middle end
  end
  table.insert(sources, low, source)
end

local opened = {}
for _, kind in ipairs(kinds) do
  if input.kinds[kind] then
    local source = parseKind(kind)
    source.key, source.page, source.at, source.taken = base .. 'ready-jobs:' .. kind, {}, 1, 0
    opened[kind] = source
    offer(source)
  end
end

local jobs, ids, bytes = {}, {}, 0
local function take(id)
  local job, storedCall = loadWithCall(id)
  if not job then return end
  job.token, job.worker = input.token, input.worker
  if #jobs < input.freeSlots then job.state, job.startedAt = 'running', realNow end
  if job.priority ~= 0 then call('ZREM', base .. 'prioritized:' .. job.queue, id) end
  if job.concurrency then call('SADD', base .. 'holders:' .. job.concurrency, id) end
  takeTokens(job.rate, 1)
  save(job)
  ids[#ids + 1], bytes = id, bytes + #storedCall
  jobs[#jobs + 1] = {
    id = id, created = job.created, name = job.name, call = storedCall, scheduledFor = job.scheduledFor,
    priority = job.priority ~= 0 and job.priority or nil, attempt = job.attempt > 1 and job.attempt or nil,
    crashes = job.crashes, loneCrashes = job.loneCrashes, hasLapsed = job.hasLapsed,
    hasHistory = (job.hasEntries or job.inboxVersion) and true,
  }
end

while #sources > 0 and #jobs < input.limit and bytes < ${MAX_BATCH_BYTES} do
  local source = table.remove(sources)
  if mayStart(source) then
    take(source.member:sub(ID_START))
    source.at, source.taken = source.at + 2, source.taken + 1
    offer(source)
  end
end

for kind, source in pairs(opened) do
  if source.taken > 0 then
    call('ZREMRANGEBYRANK', source.key, 0, source.taken - 1)
    changedKinds[kind] = input.queue
  end
end
callWithAll('SADD', base .. 'claims:' .. input.worker, ids)
return { jobs = jobs, hasMore = hasMore or #sources > 0, opensIn = opensIn }
`;

export const start = /* lua */ `
local function tryStart(claim)
  local job = load(claim.id)
  if not job or job.token ~= claim.token or isFinished(job) then return false end
  if controlsOf(job.queue).isPaused or heldFor(job.rate) > 0 then return false end
  job.state, job.startedAt = 'running', job.startedAt or realNow
  save(job)
  return true
end

local started = {}
for index, claim in ipairs(input) do started[index] = tryStart(claim) end
return started
`;

export const patch = /* lua */ `
for _, patch in ipairs(input) do
  local job = load(patch.id)
  if job and job.token == patch.token and not isFinished(job) then
    job.state, job.startedAt = 'running', patch.startedAt or job.startedAt or realNow
    if patch.isAlone ~= nil then job.isAlone = patch.isAlone end
    save(job, 'progress', patch.progress)
    if patch.progress then tellFollowers(job) end
  end
end
`;

export const settle = /* lua */ `
-- Gives nil if the job keeps its place.
local function nextRunAt(job, settlement)
  local suspension = settlement.suspension
  if not suspension then return settlement.delay and after(settlement.delay) end
  if (job.inboxVersion or 0) > suspension.seen then return now end
  job.suspendedFor = suspension.reason
  if not suspension['until'] then return now + ${CENTURY} end
  return math.max(now, job.storedAt + math.ceil(suspension['until']))
end

local function wait(job, settlement)
  if settlement.holdsRate and job.rate and settlement.delay > heldFor(job.rate) then
    call('HSET', base .. 'rates', 'held ' .. job.rate, after(settlement.delay))
  end
  local isSuperseded = settlement.givesWay and job.debounce and not job.isWorkflow
    and call('LINDEX', debounceKey(job), -1) ~= job.id
  if isSuperseded then return finish(job, 'cancelled', nil, settlement) end

  -- An unused token is given back only in a slow rate, where using it late cannot cause a burst.
  local rate = not (settlement.attempt or settlement.suspension) and limitOf('rate', job.rate)
  if rate and rate.per >= 4000 then takeTokens(job.rate, -1) end
  if settlement.spendsAttempt then job.attempt = job.attempt + 1 end
  if settlement.resetsCrashes then job.crashes, job.loneCrashes, job.hasLapsed = nil, nil, nil end
  enqueue(job, nextRunAt(job, settlement))
end

local function decide(job, settlement)
  if settlement.error or settlement.suspension or settlement.state == 'completed' then
    if job.errorName then call('HDEL', jobKey(job.id), 'error') end
    job.errorName = settlement.errorName
  end
  job.recovered = settlement.recovered or job.recovered
  job.decidedBy, job.decision = settlement.token, settlement.state
  save(job, 'error', settlement.error)
  save(job, 'result', settlement.result)
  save(job, 'progress', settlement.progress)
  if settlement.state == 'waiting' then return wait(job, settlement) end
  finish(job, settlement.state, settlement.keep, settlement)
end

local function settleOne(settlement)
  local job = load(settlement.id)
  if not job then return false end
  local decides = true
  if job.token == settlement.token then
    decides = not isFinished(job)
    endClaim(job)
  elseif job.decidedBy == settlement.token and job.decision == settlement.state then
    return true
  elseif settlement.state ~= 'completed' or job.state == 'completed' or job.state == 'cancelled' then
    return false
  elseif job.created ~= settlement.created then
    return false
  elseif job.state == 'dead' then
    revive(job)
  else
    dequeue(job)
  end
  if decides then decide(job, settlement) end
  if settlement.attempt then addAttempt(job, settlement.attempt) end
  return decides
end

local decided = {}
for index, settlement in ipairs(input) do decided[index] = settleOne(settlement) end
return decided
`;

const SAME_KIND = /* lua */ `
local function isOfKind(job)
  local kind = input.kind
  return job.queue == kind.queue and job.name == kind.name and (job.setup or '') == kind.setup
    and table.concat(job.classes or {}, '\\n') == table.concat(kind.classes, '\\n')
end
`;

export const jobsOf = /* lua */ `${SAME_KIND}
local jobs = {}
local function collect(kinds, prefix, idStart)
  for _, kind in ipairs(kinds) do
    if isOfKind(parseKind(kind)) then
      for _, member in ipairs(call('ZRANGE', base .. prefix .. kind, 0, input.limit - 1)) do
        jobs[#jobs + 1] = load(member:sub(idStart))
      end
    end
  end
end
local dueKinds = call('SMEMBERS', base .. 'due-kinds:' .. input.kind.queue)
collect(dueKinds, 'ready-jobs:', ID_START)
collect(dueKinds, 'blocked-jobs:', ID_START)
collect(call('ZRANGE', base .. 'delayed-kinds', 0, -1), 'delayed-jobs:', STAMP_LENGTH + 1)
table.sort(jobs, function(a, b) return a.created < b.created end)

local found, bytes = {}, 0
for index = 1, math.min(#jobs, input.limit) do
  if bytes >= ${MAX_BATCH_BYTES} then break end
  found[index] = { id = jobs[index].id, call = call('HGET', jobKey(jobs[index].id), 'call') }
  bytes = bytes + #found[index].call
end
return found
`;

export const revise = /* lua */ `${SAME_KIND}
local function replaceKeys(job, new)
  if job.dedupe ~= new.dedupe and not isCancelling(job) then
    releaseDedupe(job)
    local isFree = new.dedupe and call('HSETNX', base .. 'dedupe', new.dedupe, job.id) == 1
    job.dedupe = isFree and new.dedupe or nil
  end
  if job.debounce ~= new.debounce then
    releaseDebounce(job)
    job.debounce, job.debouncedSince = new.debounce, new.debounce and (job.debouncedSince or now)
    if job.debounce then call('RPUSH', debounceKey(job), job.id) end
  end
  job.concurrency, job.rate = new.concurrency, new.rate
end

for _, new in ipairs(input.revisions) do
  local job = load(new.id)
  if job and not job.token and not isFinished(job) and isOfKind(job) then
    dequeue(job)
    job.queue, job.name, job.setup, job.priority = new.queue, new.name, new.setup, new.priority
    replaceKeys(job, new)
    enqueue(job)
  end
end
`;
