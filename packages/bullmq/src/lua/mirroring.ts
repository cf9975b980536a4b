/** A process that has not applied its batch after this many milliseconds loses it to another. */
const BATCH_DEADLINE = 5000;

/**
 * Confirms the caller's last batch, and gives it the next `input.limit` changes. There is one batch
 * at a time, so a process that has it knows what BullMQ holds.
 */
export const takeChanges = /* lua */ `
for _, member in ipairs(input.failed) do mirrorAnew(member) end

local json = call('GET', base .. 'mirroring')
local batch = json and cjson.decode(json)
local isOwn = batch and batch.id == input.applied
local answer = { changes = {}, paused = {}, wasLate = input.applied and not isOwn }
if batch and not isOwn and batch.deadline > realNow then return answer end
if batch then call('DEL', base .. 'mirroring') end
if batch and not isOwn then
  for _, member in ipairs(batch.members) do mirrorAnew(member) end
end
if input.limit == 0 then return answer end
callWithAll('ZADD', base .. 'changed', overridingChanges)
overridingChanges = {}

-- A full Redis takes only removals.
local found = call('ZRANGEBYSCORE', base .. 'changed', '-inf', isFull and -1 or '+inf', 'WITHSCORES', 'LIMIT', 0, input.limit)
if #found == 0 then return answer end
call('ZREMRANGEBYRANK', base .. 'changed', 0, #found / 2 - 1)

local BEFORE = { [ABSENT] = 'absent', [WAITING] = 'waiting', [ACTIVE] = 'running', [OTHER] = 'other' }
local members = {}
for index = 1, #found, 2 do
  local colon = found[index]:find(':', 1, true)
  local queue, id = found[index]:sub(1, colon - 1), found[index]:sub(colon + 1)
  local job, change = load(id), { queue = queue, id = id, before = BEFORE[found[index + 1] % 4] }
  if job and job.queue == queue and MIRRORED[listedState(job)] then
    change.state, change.name, change.tags = job.state, job.name, job.tags
    if job.priority ~= 0 then change.priority = job.priority end
    if job.attempt > 1 then change.attempt = job.attempt end
    if job.state == 'delayed' then change.delay = job.runAt - now end
    if job.state == 'dead' then change.error = call('HGET', jobKey(id), 'error') or nil end
  end
  if answer.paused[queue] == nil then answer.paused[queue] = controlsOf(queue).isPaused == true end
  members[#members + 1], answer.changes[#members + 1] = found[index], change
end
answer.id = stamp()
call('SET', base .. 'mirroring', cjson.encode({
  id = answer.id, deadline = realNow + ${BATCH_DEADLINE}, members = members,
}))
return answer
`;
