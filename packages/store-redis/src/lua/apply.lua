-- Applies a batch: one MGET, then every decision, then the writes, grouped.
-- ARGV[1]: this server's life. ARGV[2]: the batch, as written by batch.ts. ARGV[3] and on: its large
-- bodies, in order.
-- Returns one outcome for the whole batch. Or else the life's count of writes, and then
-- { place, outcome, record, large body } for each operation that is not simply done.
-- The local store's operations.ts keeps the same rules.

local CLAIM, COMMIT, CREATE, DEFER, PURGE = 1, 2, 3, 4, 5 -- and 6 sweeps
local REFUSED, UNKNOWN, FULL, EPOCH_OVER, GRANTED, TAKEN = 1, 2, 3, 4, 5, 6
local CLAIMED, WRITTEN, RELEASED = 1, 2, 3
local SAME_BODY, LARGE_BODY = 0, 2 -- and 1 is a small body
local SAME_ENTRY, SAME_DEATHS = '=', 255
local UNPACK_MAX = 4000 -- Lua's unpack fails at 8,000 values
local OLD_ENTRY = string.byte('i')
local WHOLE_RECORD = HEADER .. 'c0'
local byte, find = string.byte, string.find
local packStruct, life, blob = struct.pack, ARGV[1], ARGV[2]

local epoch, writer, round, counter, live, count, seenCount, at =
  unpackStruct('<Hc0Bc0Bc0dI4c0I4I4', blob)
local self = writer .. ':' .. epoch
local seen = {}
for i = 2, seenCount * 2, 2 do seen[i - 1], seen[i], at = unpackStruct('<Bc0d', blob, at) end

local isAdmitted, lastRound, writeCount = admits(epoch, seen, writer, life)
if not isAdmitted then return EPOCH_OVER end
if round == '' then
  round = lastRound or '0' -- a sweep, which is in no round
elseif lastRound and tonumber(round) < tonumber(lastRound) then
  return UNKNOWN
end
writeCount = (writeCount or 0) + 1

-- Every batch makes this write, so the WAIT after a repeat or a refusal covers what it saw.
local isFull = type(redis.pcall('HSET', gateKey, writer, round, life, writeCount)) == 'table'
if isFull then
  writeEvenIfFull()
  -- This raises any error other than a lack of memory.
  call('HSET', gateKey, writer, round, life, writeCount)
end

local keys, stored = {}, nil
for i = 1, count do keys[i], at = unpackStruct('<Hc0', blob, at) end
for first = 1, count, UNPACK_MAX do
  local values = call('MGET', unpack(keys, first, math.min(first + UNPACK_MAX - 1, count)))
  if stored then
    for i = 1, #values do stored[first + i - 1] = values[i] end
  else
    stored = values
  end
end

-- What is to be written. False means "delete".
local strings = {} -- key -> record or large body
local entries = {} -- shard -> member -> whether it is present
local rowChanges = {} -- in order: { key, clear, keys to delete, ZADD arguments, bounds to delete between }
local reply, nextLargeBody = { writeCount }, 3

local function isDead(owner)
  if owner == self then return false end
  local number, ownerEpoch = string.match(owner, '^(%d+):(.*)$')
  return ownerEpoch ~= epoch
    or (tonumber(number) <= counter and not string.find(live, ',' .. number .. ',', 1, true))
end

-- An entry ends with a zero byte. A record of format 1 has one, which starts with an i.
local function splitEntries(index)
  if sub(index, 1, 1) == 'i' then return { index } end
  local list, first = {}, 1
  while first <= #index do
    local _, _, following = unpackStruct('<xHc0s', index, first)
    list[#list + 1], first = sub(index, first, following - 1), following
  end
  return list
end

local function hasAtMostOne(index)
  if index == '' then return true end
  local mark, nameLow, nameHigh = byte(index, 1, 3)
  return mark ~= OLD_ENTRY and find(index, '\0', 4 + nameLow + 256 * nameHigh, true) == #index
end

local function moveEntries(key, oldDue, due, oldIndex, index)
  local shard, id = sub(key, 1, #base), sub(key, #base + 3)
  local members = entries[shard]
  if not members then
    members = {}
    entries[shard] = members
  end
  if oldDue ~= due then
    if oldDue ~= '' then members[oldDue .. id] = false end
    if due ~= '' then members[due .. id] = true end
  end
  if oldIndex == index then return end
  -- A run changes its one entry with each commit, and lists would add a tenth to its cost.
  if hasAtMostOne(oldIndex) and hasAtMostOne(index) then
    if oldIndex ~= '' then members[oldIndex .. id] = false end
    if index ~= '' then members[index .. id] = true end
  else
    for _, entry in ipairs(splitEntries(oldIndex)) do members[entry .. id] = false end
    for _, entry in ipairs(splitEntries(index)) do
      local member = entry .. id
      members[member] = members[member] == nil or nil -- one that stays needs no write
    end
  end
end

local function delete(key, hasLargeBody, hasRows, due, index)
  strings[key] = false
  if hasLargeBody == 1 then strings[keyBeside(key, 'b')] = false end
  if hasRows == 1 then rowChanges[#rowChanges + 1] = { keyBeside(key, 'w'), true, {}, {}, {} } end
  moveEntries(key, due, '', index, '')
end

local function largeBodyOf(key)
  return call('GET', keyBeside(key, 'b'))
end

local function readRows()
  local deleted, added, bounds, deletedCount, addedCount, rangeCount = {}, {}, {}, nil, nil, nil
  deletedCount, addedCount, rangeCount, at = unpackStruct('<I4I4I4', blob, at)
  for i = 1, deletedCount do deleted[i], at = unpackStruct('<Hc0', blob, at) end
  for i = 2, addedCount * 2, 2 do
    added[i - 1] = '0'
    added[i], at = unpackStruct('<I4c0', blob, at)
  end
  for i = 1, rangeCount * 2 do bounds[i], at = unpackStruct('<Hc0', blob, at) end
  return deleted, added, bounds
end

local wasPreviousDone = false
for place = 1, count do
  local kind, isConditional, release, newDeaths, bodyChange, changesRows, newToken, newNumber,
    newDue, newIndex, newBody, following = unpackStruct('<BBBBBBddBc0Hc0Hc0', blob, at)
  at = following
  local deletedRows, addedRows, bounds
  if changesRows == 1 then deletedRows, addedRows, bounds = readRows() end
  if bodyChange == LARGE_BODY then
    newBody, nextLargeBody = ARGV[nextLargeBody], nextLargeBody + 1
  end

  local key, record = keys[place], stored[place]
  local state, hasLargeBody, hasRows, token, number, deaths, owner, due, index, bodyAt
  if record then
    state, hasLargeBody, hasRows, token, number, deaths, owner, due, index, bodyAt =
      unpackStruct(HEADER, record)
  else
    state, hasLargeBody, hasRows, token, number, deaths, owner, due, index, bodyAt =
      CLAIMED, 0, 0, newToken, 0, 0, self, '', '', 1
  end

  -- A branch that sets `body` has the record written again, from the fields above.
  local outcome, body
  if kind == COMMIT or kind == CREATE then
    if owner ~= self or token ~= newToken or not (record or kind == CREATE) then
      outcome = REFUSED
    elseif newNumber == number and state ~= CLAIMED then
      outcome = nil -- a repeat
    elseif newNumber ~= number + 1 or state == RELEASED or (record and kind == CREATE) then
      outcome = REFUSED
    elseif isConditional == 1 and not wasPreviousDone then
      outcome = REFUSED
    elseif isFull and (kind == CREATE or not (
      release == 1
      or (newDue == '' and due ~= '') -- the end of its unfinished work
      or (not (addedRows and addedRows[1])
        and #newBody <= (hasLargeBody == 1 and #largeBodyOf(key) or #record - bodyAt + 1))
    )) then
      outcome = FULL
    else
      if bodyChange == SAME_BODY then
        body = record and sub(record, bodyAt) or ''
      elseif bodyChange == LARGE_BODY then
        strings[keyBeside(key, 'b')], hasLargeBody, body = newBody, 1, ''
      else
        if hasLargeBody == 1 then strings[keyBeside(key, 'b')] = false end
        hasLargeBody, body = 0, newBody
      end
      if release == 1 and body == '' and hasLargeBody == 0 then
        body = nil
        delete(key, 0, hasRows, due, index)
      else
        if newDue == SAME_ENTRY then newDue = due end
        if newIndex == SAME_ENTRY then newIndex = index end
        if newDue ~= due or newIndex ~= index then
          moveEntries(key, due, newDue, index, newIndex)
        end
        if addedRows then
          rowChanges[#rowChanges + 1] =
            { keyBeside(key, 'w'), false, hasRows == 1 and deletedRows or {}, addedRows, bounds }
          if addedRows[1] then hasRows = 1 end
        end
        if newDeaths ~= SAME_DEATHS then deaths = newDeaths end
        state, number, due, index = release == 1 and RELEASED or WRITTEN, newNumber, newDue, newIndex
      end
    end
  elseif kind == CLAIM then
    outcome = GRANTED
    if not record then
      if isFull then outcome = FULL else body = '' end
    elseif state == RELEASED or isDead(owner) or (owner == self and token < newToken) then
      if state ~= RELEASED and owner ~= self then deaths = deaths + 1 end
      state, owner, token, body = CLAIMED, self, newToken, sub(record, bodyAt)
    elseif owner ~= self or token > newToken then
      outcome = TAKEN
    end
  elseif not record then
    outcome = REFUSED
  elseif kind == DEFER then
    -- A defer has no index entry, and sends the due entry that it expects in that field.
    if due == newIndex then
      moveEntries(key, due, newDue, '', '')
      due, body = newDue, sub(record, bodyAt)
    else
      outcome = REFUSED
    end
  else
    local canGo
    if kind == PURGE then
      for _, entry in ipairs(splitEntries(index)) do canGo = canGo or entry == newIndex end
      canGo = canGo and (state == RELEASED or isDead(owner))
    else
      canGo = hasLargeBody == 0 and bodyAt > #record and isDead(owner)
    end
    if canGo then delete(key, hasLargeBody, hasRows, due, index) else outcome = REFUSED end
  end

  if body then
    record = packStruct(WHOLE_RECORD, state, hasLargeBody, hasRows, token, number, deaths,
      #owner, owner, #due, due, #index, index, body)
    strings[key] = record
  end
  wasPreviousDone = not outcome
  if outcome then
    local exception = { place, outcome }
    if outcome >= GRANTED then exception[3] = record end
    if outcome == GRANTED and hasLargeBody == 1 then exception[4] = largeBodyOf(key) end
    reply[#reply + 1] = exception
  end
end

-- UNPACK_MAX is even, so a pair of arguments is never split.
local function callInChunks(command, key, arguments)
  local length = #arguments
  for first = 1, length, UNPACK_MAX do
    local last = math.min(first + UNPACK_MAX - 1, length)
    if key then
      call(command, key, unpack(arguments, first, last))
    else
      call(command, unpack(arguments, first, last))
    end
  end
end

local pairsToSet, keysToDelete, length = {}, {}, 0
for key, value in pairs(strings) do
  if value then
    pairsToSet[length + 1], pairsToSet[length + 2], length = key, value, length + 2
  else
    keysToDelete[#keysToDelete + 1] = key
  end
end
callInChunks('MSET', nil, pairsToSet)
callInChunks('DEL', nil, keysToDelete)

for shard, members in pairs(entries) do
  local added, removed, addedLength = {}, {}, 0
  for member, isPresent in pairs(members) do
    if isPresent then
      added[addedLength + 1], added[addedLength + 2], addedLength = '0', member, addedLength + 2
    else
      removed[#removed + 1] = member
    end
  end
  callInChunks('ZREM', shard .. 'entries', removed)
  callInChunks('ZADD', shard .. 'entries', added)
end

for _, change in ipairs(rowChanges) do
  local key, clear, deleted, added, bounds = unpack(change)
  if clear then call('UNLINK', key) end
  for _, rowKey in ipairs(deleted) do
    call('ZREMRANGEBYLEX', key, '[' .. rowKey, '(' .. rowKey .. '\1')
  end
  callInChunks('ZADD', key, added)
  for i = 1, #bounds, 2 do call('ZREMRANGEBYLEX', key, '[' .. bounds[i], '(' .. bounds[i + 1]) end
end

return reply
