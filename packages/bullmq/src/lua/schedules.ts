// A row has the entry as JSON in `entry`, beside its revision, its tick and when that is due.
const ROWS = /* lua */ `
local function loadRow(key)
  local row = call('HGET', base .. 'schedules', key)
  return row and cjson.decode(row) or nil
end

local function isCurrent(row, expected)
  if not (row and expected) then return row == expected end
  return row.revision == expected.revision and row.tick == expected.tick
end

local function saveRow(key, row)
  call('HSET', base .. 'schedules', key, cjson.encode(row))
  if row.isPaused then return call('ZREM', base .. 'schedule-times', key) end
  call('ZADD', base .. 'schedule-times', row.due, key)
  if row.due - now < 1000 then publish('poll') end
end
`;

export const putSchedule = /* lua */ `${ROWS}
local stored = loadRow(input.key)
if not isCurrent(stored, input.expected) then return false end
local row = input.row
row.due = row.tick + offset
if stored and stored.tick == row.tick then
  -- Fast-forwarding has not brought a paused schedule closer.
  row.due = stored.due + offset - (stored.offsetAtPause or offset)
end
row.offsetAtPause = row.isPaused and offset or nil
saveRow(input.key, row)
call('ZADD', base .. 'schedule-keys', 0, input.key)
return true
`;

export const getSchedule = /* lua */ `${ROWS}
return loadRow(input)
`;

export const listSchedules = /* lua */ `${ROWS}
local min = input.after and '(' .. input.after or '-'
local rows = call('ZRANGEBYLEX', base .. 'schedule-keys', min, '+', 'LIMIT', 0, input.limit)
for index, key in ipairs(rows) do rows[index] = loadRow(key) end
return rows
`;

export const removeSchedule = /* lua */ `
call('ZREM', base .. 'schedule-keys', input)
call('ZREM', base .. 'schedule-times', input)
return call('HDEL', base .. 'schedules', input) == 1
`;

export const takeDueSchedules = /* lua */ `${ROWS}
local rows = upTo(base .. 'schedule-times', now, input)
for index, key in ipairs(rows) do
  call('ZADD', base .. 'schedule-times', now + 10000, key)
  rows[index] = loadRow(key)
  rows[index].overdue = now - rows[index].due
end
return rows
`;

export const advanceSchedules = /* lua */ `${ROWS}
for _, move in ipairs(input) do
  local row = loadRow(move.key)
  if isCurrent(row, move) then
    row.due, row.tick = row.due + move.next - row.tick, move.next
    saveRow(move.key, row)
  end
end
`;
