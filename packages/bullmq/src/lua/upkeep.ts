import { EXPIRY_GRACE_MILLIS, JOB_STATES } from 'nestjs-async/internal/engine';

const EXPIRY = /* lua */ `
-- Applies step to the first jobs of a set that are due. True if there may be more.
local function forEachDue(name, step)
  local ids = upTo(base .. name, realNow, BATCH)
  for _, id in ipairs(ids) do
    local job = load(id)
    if job then step(job) else call('ZREM', base .. name, id) end
  end
  return #ids == BATCH
end
`;

/** All of a watching process's periodic work. When nothing is due, its cost is constant. */
export const poll = /* lua */ `${EXPIRY}
local function eraseExpired(job)
  if not job.token then return erase(job) end
  call('ZADD', base .. 'expired', realNow + ${EXPIRY_GRACE_MILLIS}, job.id)
end

local function eraseOldDeadLetters()
  local queue = upTo(base .. 'dead-expiry', realNow, 1)[1]
  if not queue then return false end
  local key, keep = base .. 'dead:' .. queue, settingsOf(queue).keepDead
  for _, id in ipairs(upTo(key, string.format('(%.0f', (realNow - keep + 1) * 1000), BATCH)) do
    if load(id) then erase(load(id)) else call('ZREM', key, id) end
  end
  scheduleDeadExpiry(queue)
  return true
end

-- History gives way a little early, so that Redis's other users are not refused because of it.
-- Under an eviction policy, it is normal for the memory to be used up.
local function isNearlyFull()
  local used, max, evicts = memoryUse()
  return used and not evicts and used > 0.9 * max
end

local hasMore = (isFull or isNearlyFull()) and dropHistory(100)
hasMore = forEachDue('expiring', expire) or hasMore
hasMore = forEachDue('expired', eraseExpired) or hasMore
hasMore = eraseOldDeadLetters() or hasMore
hasMore = promoteDue() or hasMore

local due = {}
for _, queue in ipairs(call('SMEMBERS', base .. 'due-queues')) do
  local isPaused = controlsOf(queue).isPaused
  for _, kind in ipairs(call('SMEMBERS', base .. 'due-kinds:' .. queue)) do
    local room, opensIn = 0, nil
    if not isPaused and call('EXISTS', base .. 'ready-jobs:' .. kind) == 1 then
      room, opensIn = roomFor(parseKind(kind))
    end
    due[#due + 1] = { kind = kind, canStart = room > 0, opensIn = opensIn }
  end
end

local nextJob, nextTick = firstScore(base .. 'delayed-kinds'), firstScore(base .. 'schedule-times')
local controlsVersion = state[5] or ''
return {
  hasMore = hasMore, due = due,
  delayedKinds = input.withDelayedKinds and call('ZRANGE', base .. 'delayed-kinds', 0, -1) or nil,
  nextJobIn = nextJob and nextJob - now, nextTickIn = nextTick and nextTick - now,
  isMirrorBehind = call('EXISTS', base .. 'changed', base .. 'mirroring') > 0,
  controlsVersion = controlsVersion,
  controls = controlsVersion ~= input.controlsVersion and call('HGETALL', base .. 'controls') or nil,
}
`;

/** Brings the indexes up to date before a look-up. True if it must be called again. */
export const refresh = /* lua */ `${EXPIRY}
local hasMore = promoteDue()
return forEachDue('expiring', expire) or hasMore
`;

export const fastForward = /* lua */ `
local passed = input
for _, name in ipairs({ 'delayed-kinds', 'schedule-times' }) do
  passed = math.min(passed, math.max(0, (firstScore(base .. name) or math.huge) - now))
end
for _, queue in ipairs(call('SMEMBERS', base .. 'due-queues')) do
  for _, kind in ipairs(call('SMEMBERS', base .. 'due-kinds:' .. queue)) do
    local _, opensIn = freeTokens(parseKind(kind).rate)
    passed = math.min(passed, opensIn or passed)
  end
end
call('HSET', base .. 'state', 'offset', offset + math.ceil(passed))
publish('work', 'poll')
return passed
`;

/** Deletes a batch of jobs. With the last, it deletes all else but workers and declarations. */
export const clear = /* lua */ `
for _, name in ipairs({ 'expired', ${JOB_STATES.map((state) => `'all:${state}'`).join(', ')} }) do
  local ids = call('ZRANGE', base .. name, 0, BATCH - 1)
  for _, id in ipairs(ids) do
    local job = load(id)
    if job and job.token then
      tellWorker(job)
      job.keep = nil
      endClaim(job)
    end
    if job then erase(job) else call('ZREM', base .. name, id) end
  end
  if #ids > 0 then return { hasMore = true } end
end

for _, json in ipairs(call('HVALS', base .. 'schedules')) do
  for _, tag in ipairs(cjson.decode(json).tags or {}) do call('UNLINK', base .. 'schedule-tag:' .. tag) end
end
for _, minute in ipairs(call('ZRANGE', base .. 'outcome-minutes', 0, -1)) do
  call('UNLINK', base .. 'outcomes:' .. minute)
end
local controlled = call('HKEYS', base .. 'controls')
for _, name in ipairs({
  'controls', 'rates', 'outcome-minutes', 'dead-expiry', 'schedules', 'schedule-keys', 'schedule-times',
}) do
  call('UNLINK', base .. name)
end
call('HSET', base .. 'state', 'controls', stamp())
publish('work', 'poll')
return { controlled = controlled }
`;
