-- Stands before every script.
--
-- KEYS[1] is what the keys of one shard start with, and no key has that name. While Redis Cluster
-- moves a slot it refuses a command that names an absent key, so no script sees half a shard.
--
-- The scripts have no "#!lua" line. Over maxmemory, Redis then refuses only a first write that
-- may take memory, which lets a script learn that Redis is full and still go on.

local call, unpackStruct, sub = redis.call, struct.unpack, string.sub
local base = KEYS[1]

-- A hash of the shard's epoch; of each writer's latest round, by its number; and of how many writes
-- each life of a server has made, by a name that is no number. See witness.ts in core.
local gateKey = base .. 'gate'

-- A record's header: state, hasLargeBody, hasRows, token, number, deaths, owner, due entry and
-- index entries. A small body follows it.
local HEADER = '<BBBddI4Hc0Bc0Hc0'

local function writeEvenIfFull()
  call('DEL', base)
end

-- WAIT covers only what came before its connection's last write.
local function giveWaitAWrite()
  writeEvenIfFull()
  call('SET', base .. 'touch', '')
end

-- The key of a record's large body ('b') or of its rows ('w').
local function keyBeside(recordKey, letter)
  return sub(recordKey, 1, #base) .. letter .. sub(recordKey, #base + 2)
end

-- Whether the gate is open for this epoch, and has all that was seen: each life, then its count. If
-- it lacks some, it is closed to everyone. Also returns the values of the other fields asked for.
local function admits(epoch, seen, ...)
  local fields = { 'epoch', ... }
  local othersEnd = #fields
  for i = 1, #seen, 2 do fields[#fields + 1] = seen[i] end
  local gate = call('HMGET', gateKey, unpack(fields))
  local isOpen = gate[1] == epoch
  for i = 1, #seen / 2 do
    if isOpen and (tonumber(gate[othersEnd + i]) or 0) < tonumber(seen[2 * i]) then
      call('DEL', gateKey)
      isOpen = false
    end
  end
  -- A deposed primary lacks what its heir has shown. Its word fails the WAIT.
  if not isOpen then giveWaitAWrite() end
  return isOpen, unpack(gate, 2, othersEnd)
end

-- Admits this epoch's batches, and drops the rounds of writers that are known to be dead.
local function openGate(epoch, counter, isLive)
  if call('HGET', gateKey, 'epoch') ~= epoch then call('DEL', gateKey) end
  call('HSET', gateKey, 'epoch', epoch)
  for _, field in ipairs(call('HKEYS', gateKey)) do
    local number = tonumber(field)
    if number and number <= counter and not isLive[field] then call('HDEL', gateKey, field) end
  end
end

local function setOf(list)
  local set = {}
  for _, item in ipairs(list) do set[item] = true end
  return set
end
