/** How many jobs a concurrency limit or a rate limit lets start. */
export const LIMITS = /* lua */ `
local declaredLimits = {}
local function limitOf(type, key)
  if not key then return nil end
  local field = type .. ' ' .. key
  if declaredLimits[field] == nil then declaredLimits[field] = readJson('limits', field) or false end
  return declaredLimits[field] or nil
end

local function freePlaces(key)
  local limit = limitOf('concurrency', key)
  return limit and math.max(0, limit.max - call('SCARD', base .. 'holders:' .. key)) or math.huge
end

local function rateTime(field) return tonumber(call('HGET', base .. 'rates', field)) or 0 end

-- For how long a postponed job still holds its rate key.
local function heldFor(key) return key and math.max(0, rateTime('held ' .. key) - now) or 0 end

-- The generic cell rate algorithm: "rates" has the time at which each limit's next start is on
-- schedule. Starts may be early by a twentieth of the period, which makes up for late ones.
-- Gives how many may start now, and if none may, how long it is until one does.
local function freeTokens(key)
  local limit, hold = limitOf('rate', key), heldFor(key)
  if not limit then return hold > 0 and 0 or math.huge, hold > 0 and hold or nil end
  local slack = now + limit.per / 20 - math.max(now, rateTime(key))
  if slack < 0 or hold > 0 then return 0, math.max(hold, math.ceil(-slack)) end
  return math.floor(slack * limit.max / limit.per) + 1
end

-- A negative count gives tokens back.
local function takeTokens(key, count)
  local limit = limitOf('rate', key)
  if not limit then return end
  call('HSET', base .. 'rates', key, math.max(now, rateTime(key)) + count * limit.per / limit.max)
end

-- How many jobs with these limits may start now, and when their rate limit opens.
local function roomFor(limited)
  local tokens, opensIn = freeTokens(limited.rate)
  return math.min(freePlaces(limited.concurrency), tokens), opensIn
end
`;
