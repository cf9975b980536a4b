// A row has the key, the cadence and the job as JSON in `entry`, beside what the scripts read.
const ROWS = /* lua */ `
local function saveRow(key, row)
  call('HSET', base .. 'schedules', key, cjson.encode(row))
  if row.isPaused then return call('ZREM', base .. 'schedule-times', key) end
  call('ZADD', base .. 'schedule-times', row.due, key)
  if row.due - now < 1000 then publish('work', 'poll') end
end
`;

export const changeSchedule = /* lua */ `${ROWS}
local key = input.key
local row = readJson('schedules', key)
if not row and input.type ~= 'put' then return nil end

local function setTick(tick)
  row.tick, row.due, row.offsetAtPause = tick, tick + offset, row.isPaused and offset or nil
end

local function untagRow()
  for _, tag in ipairs(row.tags or {}) do call('ZREM', base .. 'schedule-tag:' .. tag, key) end
end

if input.type == 'remove' then
  untagRow()
  call('ZREM', base .. 'schedule-keys', key)
  call('ZREM', base .. 'schedule-times', key)
  call('HDEL', base .. 'schedules', key)
elseif input.type == 'put' then
  row = row or { isPaused = false }
  untagRow()
  if row.cadence ~= input.cadence then
    row.cadence, row.revision = input.cadence, input.revision
    setTick(input.tick)
  end
  row.entry, row.tags = input.entry, input.tags
  for _, tag in ipairs(row.tags or {}) do call('ZADD', base .. 'schedule-tag:' .. tag, 0, key) end
  call('ZADD', base .. 'schedule-keys', 0, key)
  saveRow(key, row)
elseif input.type == 'pause' and not row.isPaused then
  row.isPaused, row.revision, row.offsetAtPause = true, input.revision, offset
  saveRow(key, row)
elseif input.type == 'resume' and row.isPaused then
  -- Fast-forwarding has not brought a paused schedule closer.
  row.due = row.due + offset - row.offsetAtPause
  row.isPaused, row.revision, row.offsetAtPause = false, input.revision, nil
  if input.tick > row.tick then setTick(input.tick) end
  saveRow(key, row)
end
return row
`;

export const clock = /* lua */ `return realNow`;

export const getSchedule = /* lua */ `return readJson('schedules', input)`;

export const listSchedules = /* lua */ `
local index = base .. (input.tag and 'schedule-tag:' .. input.tag or 'schedule-keys')
local min = input.after and '(' .. input.after or '-'
local rows = call('ZRANGEBYLEX', index, min, '+', 'LIMIT', 0, input.limit)
for place, key in ipairs(rows) do rows[place] = readJson('schedules', key) end
return rows
`;

export const takeDueSchedules = /* lua */ `
local rows = upTo(base .. 'schedule-times', now, input)
for index, key in ipairs(rows) do
  call('ZADD', base .. 'schedule-times', now + 10000, key)
  rows[index] = readJson('schedules', key)
  rows[index].overdue = now - rows[index].due
end
return rows
`;

export const peekDueSchedules = /* lua */ `
local rows = upTo(base .. 'schedule-times', now, input)
for index, key in ipairs(rows) do rows[index] = readJson('schedules', key) end
return rows
`;

export const advanceSchedules = /* lua */ `${ROWS}
for _, move in ipairs(input) do
  local row = readJson('schedules', move.key)
  if row and row.revision == move.revision and row.tick == move.tick then
    row.due, row.tick = row.due + move.next - row.tick, move.next
    saveRow(move.key, row)
  end
end
`;
