-- Membership, on Redis's clock. It works when Redis is over maxmemory.
-- ARGV[1] is a JSON request, whose `action` names one of the functions below. Its numbers are
-- sent as text, since Lua would print them with too few digits.

local request = cjson.decode(ARGV[1])
local clusterKey = base .. 'cluster' -- format, epoch, version, counter, secret, life, closedUntil
local membersKey = base .. 'members' -- number -> info
local noncesKey = base .. 'nonces' -- number -> nonce
local leasesKey = base .. 'leases' -- number -> "expiresAt load"
local catalogKey = base .. 'catalog'

-- A server that has gone back would give out numbers again, so each new life of one skips these.
local NUMBERS_SKIPPED = 1000
-- The usual length of a lease, for those that the store has lost.
local LEASE_MS = 1000

local UNFINISHED_MIGRATION = 'unfinished:migration'

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Returns now, epoch, version, leases and the life's count of writes; then the roster, unless the caller has it.
local function reading()
  local cluster = call('HMGET', clusterKey, 'epoch', 'version', 'counter', 'secret', 'format')
  local epoch, version = cluster[1] or '', cluster[2] or '0'
  local writeCount = call('HGET', gateKey, request.life) or '0'
  local reply = { now, epoch, version, call('HGETALL', leasesKey), writeCount }
  if request.knownEpoch ~= epoch or request.knownVersion ~= version then
    local members, catalog = call('HGETALL', membersKey), call('SMEMBERS', catalogKey)
    if cluster[5] == '1' then catalog[#catalog + 1] = UNFINISHED_MIGRATION end
    reply[6] = { cluster[3] or '0', cluster[4] or '', members, catalog }
  end
  return reply
end

local function leaseOfSilo()
  return call('HGET', clusterKey, 'epoch') == request.epoch
    and call('HGET', leasesKey, request.number)
end

local function expiryOf(lease)
  return tonumber(string.match(lease, '^%S+'))
end

local function setLease(number, load)
  call('HSET', leasesKey, number, string.format('%.0f %s', now + request.leaseMs, load))
end

local function countWrite()
  call('HINCRBY', gateKey, request.life, 1)
end

local function reviseRoster()
  call('HINCRBY', clusterKey, 'version', 1)
end

local function removeSilo()
  for _, key in ipairs({ membersKey, noncesKey, leasesKey }) do call('HDEL', key, request.number) end
  reviseRoster()
end

local function admit()
  if call('HSETNX', clusterKey, 'epoch', request.epoch) == 1 then
    call('HSET', clusterKey, 'secret', request.secret)
  end
  local isNewLife = (call('HGET', clusterKey, 'life') or request.life) ~= request.life
  local step = isNewLife and 1 + NUMBERS_SKIPPED or 1
  local number = tostring(call('HINCRBY', clusterKey, 'counter', step))
  call('HSET', clusterKey, 'format', request.format, 'life', request.life)
  call('HSET', membersKey, number, request.info)
  call('HSET', noncesKey, number, request.nonce)
  for _, name in ipairs(request.names) do call('SADD', catalogKey, name) end
  reviseRoster()
  return number
end

local function dropEpoch()
  call('HDEL', clusterKey, 'epoch', 'life')
  call('DEL', membersKey, noncesKey, leasesKey, gateKey)
  reviseRoster()
end

local function lastExpiry()
  local last = 0
  for _, lease in ipairs(call('HVALS', leasesKey)) do last = math.max(last, expiryOf(lease)) end
  return last
end

local actions = {}

function actions.format()
  return call('HGET', clusterKey, 'format')
end

-- Returns the stored format. Then, unless that is too new or still in use, how long to wait before asking again; or
-- 0, the member's number and a reading.
function actions.join()
  local format = actions.format() or request.format
  if tonumber(format) > tonumber(request.format) then return { format } end
  local waitMs = (call('HGET', clusterKey, 'closedUntil') or 0) - now
  if waitMs > 0 then return { format, waitMs } end
  if format ~= request.format then
    if lastExpiry() > now then return { format } end
    dropEpoch()
    call('SADD', catalogKey, UNFINISHED_MIGRATION)
  end
  call('HDEL', clusterKey, 'closedUntil')
  local nonces, number = call('HGETALL', noncesKey), nil
  for i = 1, #nonces, 2 do
    if nonces[i + 1] == request.nonce then number = nonces[i] end
  end
  number = number or admit()
  local cluster = call('HMGET', clusterKey, 'epoch', 'counter')
  openGate(cluster[1], tonumber(cluster[2]), setOf(call('HKEYS', membersKey)))
  setLease(number, '0')
  countWrite()
  return { format, 0, number, reading() }
end

-- Every member is then dead, and every record vacant. The next join begins another epoch, once no
-- silo can still be answering reads under a lease of this one.
function actions.endEpoch()
  if call('HGET', clusterKey, 'epoch') ~= request.epoch then return end
  local closedUntil = math.max(now + LEASE_MS, lastExpiry())
  call('HSET', clusterKey, 'closedUntil', string.format('%.0f', closedUntil))
  dropEpoch()
end

function actions.renew()
  if admits(request.epoch, request.seen) then countWrite() else actions.endEpoch() end
  if leaseOfSilo() then setLease(request.number, request.load) end
  return reading()
end

function actions.describe()
  if not leaseOfSilo() then return end
  call('HSET', membersKey, request.number, request.info)
  reviseRoster()
end

function actions.evict()
  local lease = leaseOfSilo()
  if lease and expiryOf(lease) > now then return 0 end
  if lease then removeSilo() end
  return 1
end

function actions.leave()
  if leaseOfSilo() then removeSilo() end
end

function actions.forget()
  if not leaseOfSilo() then return end
  for _, name in ipairs(request.names) do call('SREM', catalogKey, name) end
  reviseRoster()
end

actions.read = reading

if request.action ~= 'read' and request.action ~= 'format' then writeEvenIfFull() end
if request.replicated then giveWaitAWrite() end
return actions[request.action]()
