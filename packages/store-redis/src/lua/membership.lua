-- Membership, on Redis's clock. It works when Redis is over maxmemory.
-- ARGV[1] is a JSON request, whose `action` names one of the functions below. Its numbers are
-- sent as text, since Lua would print them with too few digits.

local request = cjson.decode(ARGV[1])
local clusterKey = base .. 'cluster' -- format, epoch, version, counter, secret
local membersKey = base .. 'members' -- number -> info
local noncesKey = base .. 'nonces' -- number -> nonce
local leasesKey = base .. 'leases' -- number -> "expiresAt load"
local catalogKey = base .. 'catalog'

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Returns now, epoch, version and leases; then the roster, unless the caller has it.
local function reading()
  local cluster = call('HMGET', clusterKey, 'epoch', 'version', 'counter', 'secret')
  local epoch, version = cluster[1] or '', cluster[2] or '0'
  local reply = { now, epoch, version, call('HGETALL', leasesKey) }
  if request.knownEpoch ~= epoch or request.knownVersion ~= version then
    local members, catalog = call('HGETALL', membersKey), call('SMEMBERS', catalogKey)
    reply[5] = { cluster[3] or '0', cluster[4] or '', members, catalog }
  end
  return reply
end

local function leaseOfSilo()
  return call('HGET', clusterKey, 'epoch') == request.epoch
    and call('HGET', leasesKey, request.number)
end

local function setLease(number, load)
  call('HSET', leasesKey, number, string.format('%.0f %s', now + request.leaseMs, load))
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
  local number = tostring(call('HINCRBY', clusterKey, 'counter', 1))
  call('HSET', clusterKey, 'format', request.format)
  call('HSET', membersKey, number, request.info)
  call('HSET', noncesKey, number, request.nonce)
  for _, name in ipairs(request.names) do call('SADD', catalogKey, name) end
  reviseRoster()
  return number
end

local actions = {}

function actions.format()
  return call('HGET', clusterKey, 'format')
end

-- Returns the stored format; then, unless that is too new, the member's number and a reading.
function actions.join()
  local format = actions.format() or request.format
  if tonumber(format) > tonumber(request.format) then return { format } end
  local nonces, number = call('HGETALL', noncesKey), nil
  for i = 1, #nonces, 2 do
    if nonces[i + 1] == request.nonce then number = nonces[i] end
  end
  number = number or admit()
  setLease(number, '0')
  local cluster = call('HMGET', clusterKey, 'epoch', 'counter')
  openGate(cluster[1], tonumber(cluster[2]), setOf(call('HKEYS', leasesKey)))
  return { format, number, reading() }
end

function actions.renew()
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
  if lease and tonumber(string.match(lease, '^%S+')) > now then return 0 end
  if lease then removeSilo() end
  return 1
end

function actions.leave()
  if leaseOfSilo() then removeSilo() end
end

actions.read = reading

if request.action ~= 'read' and request.action ~= 'format' then writeEvenIfFull() end
if request.replicated then giveWaitAWrite() end
return actions[request.action]()
