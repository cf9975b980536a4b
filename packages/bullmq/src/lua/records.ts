/**
 * Reads and writes the records of jobs. A script changes a loaded record in place and calls `save`.
 * `writeRecords` then stores each once, and brings the indexes in line with a few commands for all.
 */
export const RECORDS = /* lua */ `
local function jobKey(id) return base .. 'job:' .. id end

local function isFinished(job)
  return job.state == 'completed' or job.state == 'dead' or job.state == 'cancelled'
end

-- The state under which the indexes have a job.
local function listedState(job) return not job.isExpired and job.state end

local loaded, asLoaded, unsaved, fieldsToSave = {}, {}, {}, {}

local function remember(id, record)
  local job = record and cjson.decode(record)
  loaded[id] = job
  if job then asLoaded[job] = { state = listedState(job), queue = job.queue, name = job.name } end
  return job
end

local function load(id)
  local job = loaded[id]
  if job == nil then job = remember(id, call('HGET', jobKey(id), 'record')) end
  return job or nil
end

local function loadWithCall(id)
  local fields = call('HMGET', jobKey(id), 'record', 'call')
  return loaded[id] or remember(id, fields[1]), fields[2]
end

local function resolve(id)
  local job = load(id)
  if job then return job end
  local target = call('HGET', base .. 'aliases', id)
  return target and load(target) or nil
end

-- A field that is given is written beside the record.
local function save(job, field, value)
  if not fieldsToSave[job] then
    loaded[job.id], fieldsToSave[job] = job, {}
    unsaved[#unsaved + 1] = job
  end
  if value then append(fieldsToSave[job], field, value) end
end

local function writeEntries(job, entries)
  local dataKey, orderKey = base .. 'entries:' .. job.id, base .. 'entry-order:' .. job.id
  for _, entry in ipairs(entries) do
    if entry.data == cjson.null then
      call('HDEL', dataKey, entry.key)
      call('ZREM', orderKey, entry.key)
    elseif call('HSET', dataKey, entry.key, entry.data) == 1 then
      call('ZADD', orderKey, stamp(), entry.key)
    end
  end
  job.hasEntries = call('EXISTS', dataKey) == 1 or nil
  save(job)
end

local function tellFollowers(job)
  if job.isWatched then publish('changes', job.id) end
end

local function tellWorker(job)
  if job.worker then publish('worker:' .. job.worker, 'claims') end
end

local indexChanges = {}
local function changesOfIndexes(state, queue, name)
  local key = state .. ':' .. queue .. ':' .. name
  if not indexChanges[key] then
    indexChanges[key] = { state = state, queue = queue, name = name, removed = {}, added = {} }
  end
  return indexChanges[key]
end

local function writeIndexes(command, list)
  for key, changes in pairs(indexChanges) do
    local values = changes[list]
    callWithAll(command, base .. 'all:' .. changes.state, values)
    callWithAll(command, base .. 'index:' .. changes.state .. ':' .. changes.queue, values)
    callWithAll(command, base .. 'named:' .. key, values)
  end
end

local registered = {}
local function registerName(queue, name)
  if registered[queue .. ':' .. name] then return end
  registered[queue .. ':' .. name] = true
  call('SADD', base .. 'queues', queue)
  call('SADD', base .. 'names:' .. queue, name)
  call('SADD', base .. 'queues-of:' .. name, queue)
end

-- "changed" has "<queue>:<id>" in the order of the changes. The remainder of a score by 4 says what
-- BullMQ still has. Removals have the score -1, since they free memory and so go first.
local ABSENT, WAITING, ACTIVE, OTHER = 0, 1, 2, 3
local MIRRORED = { waiting = WAITING, running = ACTIVE, delayed = OTHER, completed = OTHER, dead = OTHER }
local changeCount, firstChanges, overridingChanges = tonumber(state[4]) or 0, {}, {}

local function noteChange(member, mirrored, list)
  changeCount = changeCount + 1
  append(list, string.format('%d', changeCount * 4 + mirrored), member)
end

-- Whatever BullMQ has for the job is to be replaced.
local function mirrorAnew(member) noteChange(member, OTHER, overridingChanges) end

local function reindex(job, isErased)
  local old = asLoaded[job] or {}
  local new = not isErased and listedState(job)
  local hasMoved = old.queue ~= job.queue or old.name ~= job.name
  if new == old.state and not hasMoved then return end
  tellFollowers(job)
  if old.state then
    table.insert(changesOfIndexes(old.state, old.queue, old.name).removed, job.id)
  end
  if new then
    append(changesOfIndexes(new, job.queue, job.name).added, job.created, job.id)
    if hasMoved then registerName(job.queue, job.name) end
  end

  local mirrored = MIRRORED[old.state]
  if mirrored and (hasMoved or not MIRRORED[new]) then
    append(overridingChanges, '-1', old.queue .. ':' .. job.id)
    mirrored = nil
  end
  if MIRRORED[new] then noteChange(job.queue .. ':' .. job.id, mirrored or ABSENT, firstChanges) end
end

local function deleteRecord(job)
  call('UNLINK', jobKey(job.id))
  reindex(job, true)
  loaded[job.id] = false
end

-- Gives whether BullMQ has to follow.
local function writeRecords()
  for _, job in ipairs(unsaved) do
    if loaded[job.id] == job then
      call('HSET', jobKey(job.id), 'record', cjson.encode(job), unpack(fieldsToSave[job]))
      local keepsNoValues = job.isExpired or job.keep == 0
      if keepsNoValues then call('HDEL', jobKey(job.id), 'call', 'progress') end
      if keepsNoValues and not job.isWatched then call('HDEL', jobKey(job.id), 'result') end
      reindex(job)
    end
  end
  writeIndexes('ZREM', 'removed')
  writeIndexes('ZADD', 'added')
  callWithAll('ZADD', base .. 'changed', firstChanges, 'NX')
  callWithAll('ZADD', base .. 'changed', overridingChanges)

  local hasChanges = changeCount ~= (tonumber(state[4]) or 0) or #overridingChanges > 0
  if hasChanges or lastStamp then
    call('HSET', base .. 'state', 'changes', changeCount, 'stamp', lastStamp or state[3] or 0)
  end
  return hasChanges
end
`;
