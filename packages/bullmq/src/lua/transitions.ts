import { MAX_ATTEMPTS_KEPT } from 'nestjs-async/internal/engine';

/** Describes the BullMQ job that a record needs. See `Ticket`. */
const TICKETS = /* lua */ `
local ticketPlaces = {}
local function emit(ticket)
  local place = ticketPlaces[ticket.id] or #tickets + 1
  ticketPlaces[ticket.id] = place
  tickets[place] = ticket
  return ticket
end

local function emitTicket(job)
  local ticket = { id = job.id, queue = job.queue }
  if job.state == 'cancelled' or job.expiresAt and job.expiresAt <= realNow then
    ticket.action = 'remove'
  elseif job.state == 'completed' then
    ticket.action = 'complete'
  elseif job.state == 'dead' then
    ticket.action, ticket.error = 'fail', call('HGET', jobKey(job.id), 'error') or nil
  else
    ticket.action, ticket.version = 'issue', job.version
    ticket.name, ticket.classes, ticket.tags = job.name, job.classes, job.tags
    ticket.priority, ticket.attempt, ticket.isParked = job.priority, job.attempt, job.lane and true
    if job.state == 'delayed' then ticket.delay = job.runAt - now end
  end
  return emit(ticket)
end

-- If the caller dies before it has confirmed the ticket, a worker's poll takes over.
local function markUnsynced(id, queue)
  call('ZADD', base .. 'unsynced', realNow + 2000, id .. ' ' .. queue)
end

local function sync(job)
  job.version = job.version + 1
  markUnsynced(job.id, job.queue)
  return emitTicket(job)
end

local function syncAgain(id, queue)
  local job = load(id)
  if not job then return emit({ id = id, queue = queue, action = 'remove' }) end
  if not job.token then emitTicket(job) end
end
`;

const WAITING = /* lua */ `
local function setState(job, state)
  if job.state == state then return end
  if job.state then call('ZREM', indexKey(job.state, job.queue), job.id) end
  call('ZADD', indexKey(state, job.queue), job.created, job.id)
  job.state = state
end

local function laneOf(job)
  return cjson.encode({ job.name, job.concurrency or '', job.rate or '', unpack(job.classes or {}) })
end
local function laneKey(queue, lane) return base .. 'lane:' .. lane .. queue end

-- Takes a job that is not claimed out of wherever it waits.
local function withdraw(job)
  if job.state == 'delayed' then
    call('ZREM', base .. 'delayed', job.created .. job.id)
  elseif job.lane then
    local key = laneKey(job.queue, job.lane)
    call('ZREM', key, job.due .. job.id)
    call('ZREM', base .. 'parked:' .. job.queue, job.id)
    if call('EXISTS', key) == 0 then call('SREM', base .. 'lanes:' .. job.queue, job.lane) end
    job.lane = nil
  elseif job.state == 'waiting' then
    call('ZREM', base .. 'ready:' .. job.queue, job.id)
  end
end

local function enqueue(job, runAt)
  job.runAt = runAt
  if runAt > now then
    setState(job, 'delayed')
    call('ZADD', base .. 'delayed', runAt, job.created .. job.id)
    if runAt - now < 1000 then publish('poll') end
  else
    setState(job, 'waiting')
    job.due = stamp()
    call('ZADD', base .. 'ready:' .. job.queue, job.due, job.id)
    call('SADD', base .. 'busy', job.queue)
  end
  return sync(job)
end

-- The clock is rounded down, so a delay gets a millisecond more.
local function after(delay) return delay > 0 and now + math.ceil(delay) + 1 or now end

-- Called before any job becomes due, so that those whose time came earlier are ahead of it.
local function promoteDue()
  local jobs, hasMore = dueJobs('delayed', now, STAMP_LENGTH + 1)
  for _, job in ipairs(jobs) do
    withdraw(job)
    enqueue(job, job.runAt)
    save(job)
  end
  return hasMore
end

local function debounceKey(job) return base .. 'debounce:' .. job.debounce end
local function isBlocked(job)
  return job.debounce and call('LINDEX', debounceKey(job), 0) ~= job.id
end

-- BullMQ can neither skip a job nor give it its place back. So a due job that must not run yet is
-- delayed there, and listed here with the jobs that need the same method, classes and limits.
-- A worker that can run them brings the first ones back to the front.
local BLOCKED = 'blocked'
local function park(job)
  setState(job, 'waiting')
  job.lane = isBlocked(job) and BLOCKED or laneOf(job)
  call('ZADD', laneKey(job.queue, job.lane), 0 - job.priority, job.due .. job.id)
  call('SADD', base .. 'lanes:' .. job.queue, job.lane)
  call('ZADD', base .. 'parked:' .. job.queue, job.due, job.id)
  call('SADD', base .. 'busy', job.queue)
  sync(job)
end
`;

const FINISHING = /* lua */ `
local function releaseDebounce(job)
  if not job.debounce or call('LREM', debounceKey(job), 1, job.id) == 0 then return end
  local nextId = call('LINDEX', debounceKey(job), 0)
  local follower = nextId and load(nextId)
  if follower and follower.lane == BLOCKED then
    withdraw(follower)
    park(follower)
    save(follower)
    publish('poll')
  end
end

local function releaseDedupe(job)
  if job.dedupe and call('HGET', base .. 'dedupe', job.dedupe) == job.id then
    call('HDEL', base .. 'dedupe', job.dedupe)
  end
end

local function endClaim(job)
  call('ZREM', base .. 'leases', job.id)
  if job.concurrency then
    call('SREM', base .. 'holders:' .. job.concurrency, job.id)
    publish('jobs ' .. job.queue)
    publish('poll')
  end
  job.token, job.startedAt, job.isAlone = nil, nil, nil
  if isFinished(job) then releaseDebounce(job) end
end

local function deadGroup(job)
  return cjson.encode({ job.queue, job.name, job.errorName or 'Error' })
end

local function leaveDeadLetters(job)
  call('ZREM', base .. 'dead:' .. job.queue, job.id)
  if call('HINCRBY', base .. 'dead-groups', deadGroup(job), -1) <= 0 then
    call('HDEL', base .. 'dead-groups', deadGroup(job))
  end
end

local function finish(job, state, keep)
  setState(job, state)
  if not job.finishedAt then job.runAt = job.runAt - offset end
  job.finishedAt = realNow
  releaseDedupe(job)
  if not job.token then releaseDebounce(job) end
  if state == 'dead' then
    call('ZADD', base .. 'dead:' .. job.queue, stamp(), job.id)
    call('HINCRBY', base .. 'dead-groups', deadGroup(job), 1)
  else
    job.expiresAt = realNow + keep
    call('ZADD', base .. 'expiring', job.expiresAt, job.id)
    if keep == 0 then call('HDEL', jobKey(job.id), 'call', 'progress', 'result') end
  end
end

-- Attempts are kept as lines of JSON. Gives the new text.
local function withAttempt(job, attempt)
  local lines = job.attemptsKept and call('HGET', jobKey(job.id), 'attempts') or ''
  job.attemptsKept = (job.attemptsKept or 0) + 1
  if job.attemptsKept > ${MAX_ATTEMPTS_KEPT} then
    job.attemptsKept = ${MAX_ATTEMPTS_KEPT}
    lines = lines:sub(lines:find('\\n', 1, true) + 1)
  end
  return lines .. attempt .. '\\n'
end

local function untag(job)
  for _, tag in ipairs(job.tags or {}) do call('ZREM', base .. 'tag:' .. tag, job.id) end
end

local function unindex(job)
  call('ZREM', indexKey(job.state, job.queue), job.id)
  call('ZREM', base .. 'expiring', job.id)
  untag(job)
end

local function erase(job)
  withdraw(job)
  unindex(job)
  releaseDedupe(job)
  releaseDebounce(job)
  if job.state == 'dead' then leaveDeadLetters(job) end
  local aliasesKey = base .. 'aliases:' .. job.id
  for _, alias in ipairs(call('SMEMBERS', aliasesKey)) do call('HDEL', base .. 'aliases', alias) end
  call('ZREM', base .. 'expired', job.id)
  call('DEL', jobKey(job.id), aliasesKey)
  markUnsynced(job.id, job.queue)
  emit({ id = job.id, queue = job.queue, action = 'remove' })
end

-- An expired record stays a little longer, for whoever is waiting for the job to finish.
local LINGER = 5000
local function expire()
  local jobs, hasMore = dueJobs('expiring', realNow)
  for _, job in ipairs(jobs) do
    unindex(job)
    call('ZADD', base .. 'expired', job.expiresAt + LINGER, job.id)
  end
  return hasMore
end
`;

/** The limits are those that the calling process has declared. */
const LIMITS = /* lua */ `
local limits = cjson.decode(ARGV[2])

local function freePlaces(key)
  local max = limits.concurrency[key or '']
  return max and math.max(0, max - call('SCARD', base .. 'holders:' .. key)) or BATCH
end

-- The generic cell rate algorithm: "rates" has the time at which each limit's next start is on
-- schedule. Gives how many may start now, and how long it is until one may.
local function freeStarts(key)
  local rate = limits.rate[key or '']
  if not rate then return BATCH end
  local onSchedule = math.max(now, tonumber(call('HGET', base .. 'rates', key)) or 0)
  local slack = now + rate.tolerance - onSchedule
  if slack < 0 then return 0, math.ceil(-slack) end
  return math.floor(slack / rate.interval) + 1, nil, onSchedule
end

local function lanesOf(queue)
  local lanes = {}
  for _, lane in ipairs(call('SMEMBERS', base .. 'lanes:' .. queue)) do
    if lane ~= BLOCKED then
      local parts = cjson.decode(lane)
      local starts, opensIn = freeStarts(parts[3])
      lanes[#lanes + 1] = {
        lane = lane, name = parts[1], classes = parts[4] and { unpack(parts, 4) },
        room = math.min(freePlaces(parts[2]), starts), opensIn = opensIn,
      }
    end
  end
  return lanes
end
`;

/** The steps by which a job changes its state. Whoever calls one saves the record afterwards. */
export const TRANSITIONS = TICKETS + WAITING + FINISHING + LIMITS;
