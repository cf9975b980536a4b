const AGE = /* lua */ `
local function ageOf(job) return now - (job.storedAt or math.floor(job.created / 1000)) end
`;

export const checkpoint = /* lua */ `${AGE}
local ages = {}
for index, checkpoint in ipairs(input) do
  local job = load(checkpoint.id)
  ages[index] = false
  if job and job.token == checkpoint.token and not isFinished(job) then
    job.state, job.startedAt = 'running', job.startedAt or realNow
    job.crashes, job.loneCrashes = nil, nil
    job.isWorkflow, job.storedAt = true, now - ageOf(job)
    writeEntries(job, checkpoint.entries)
    ages[index] = ageOf(job)
  end
end
return ages
`;

/** The next entries after the position `input.after`. */
export const entries = /* lua */ `
local job = resolve(input.id)
if not job then return {} end
local found = call(
  'ZRANGEBYSCORE', base .. 'entry-order:' .. job.id, '(' .. input.after, '+inf', 'WITHSCORES', 'LIMIT', 0, BATCH
)
local entries = {}
for index = 1, #found, 2 do
  local data = call('HGET', base .. 'entries:' .. job.id, found[index])
  entries[#entries + 1] = { key = found[index], data = data, position = found[index + 1] }
end
return entries
`;

export const inboxes = /* lua */ `${AGE}
local function inboxOf(job, request)
  local signals = call('LRANGE', base .. 'signals:' .. job.id, request.after, -1)
  for index, json in ipairs(signals) do
    signals[index] = cjson.decode(json)
    signals[index].position = request.after + index
  end
  local groups = {}
  for index, group in ipairs(request.groups) do
    groups[index] = readJson('groups:' .. job.id, group) or noChildren()
  end
  return { version = job.inboxVersion or 0, age = ageOf(job), signals = signals, groups = groups }
end

local found = {}
for index, request in ipairs(input) do
  local job = resolve(request.id)
  found[index] = job and inboxOf(job, request) or false
end
return found
`;

export const parentsOf = /* lua */ `
local found = {}
for index, id in ipairs(input) do
  local job = load(id)
  found[index] = {}
  for _, link in ipairs(job and not isFinished(job) and job.parents or {}) do
    local parent = load(link.id)
    if parent and parent.created == link.created then table.insert(found[index], link.id) end
  end
end
return found
`;

export const signal = /* lua */ `
local count, seen = 0, {}
for _, id in ipairs(input.ids) do
  local job = resolve(id)
  if job and job.isWorkflow and not seen[job] then
    if job.state == 'dead' or not isFinished(job) then deliver(job, input.signal) end
    count = count + call('SISMEMBER', base .. 'signal-keys:' .. job.id, input.signal.dedupe)
    seen[job] = true
  end
end
return count
`;
