-- Answers many reads in one call.
-- ARGV[1]: the requests, as written by reader.ts. ARGV[2]: '1' if a WAIT follows. ARGV[3]: this
-- server's life.
-- Returns one answer for each request, and then the gate's epoch and the life's count of writes.

local AS_LAST, RECORD, RANGE, REVERSE_RANGE, COUNT, OUTLINE = 0, 1, 2, 3, 4, 5
local ENTRIES = 6 -- and 7 reverses
local blob, at, answers = ARGV[1], 1, {}
local beforeTag = string.match(base, '^.-{')
local kind, low, high, limit, bytesMax, prefixes

-- One row at a time, since any may be of the largest size. A member is a key, a zero and a value.
local function rowsWithin(key)
  local rows, from, to, bytes, countMax = {}, low, high, 0, tonumber(limit)
  while #rows < countMax and bytes < bytesMax do
    local row = (kind == RANGE and call('ZRANGEBYLEX', key, from, to, 'LIMIT', '0', '1')
      or call('ZREVRANGEBYLEX', key, to, from, 'LIMIT', '0', '1'))[1]
    if not row then break end
    local zeroAt = string.find(row, '\0', 1, true)
    local rowKey = sub(row, 1, zeroAt - 1)
    if kind == RANGE then from = '[' .. rowKey .. '\1' else to = '(' .. rowKey end
    rows[#rows + 1], bytes = row, bytes + #row - zeroAt
  end
  return rows
end

while at <= #blob do
  local newKind, key, answer
  newKind, key, at = unpackStruct('<BHc0', blob, at)
  key = beforeTag .. key
  if newKind ~= AS_LAST then
    kind = newKind
    low, high, limit, bytesMax, at = unpackStruct('<Hc0Hc0Bc0I4', blob, at)
    if kind >= ENTRIES then
      local count
      count, at = unpackStruct('<I4', blob, at)
      prefixes = {}
      for i = 1, count do prefixes[i], at = unpackStruct('<Hc0', blob, at) end
    end
  end
  if kind == RECORD or kind == OUTLINE then
    answer = { call('GET', key) }
    if answer[1] and select(2, unpackStruct(HEADER, answer[1])) == 1 then
      local bodyKey = keyBeside(key, 'b')
      answer[2] = kind == RECORD and call('GET', bodyKey) or call('STRLEN', bodyKey)
    end
  elseif bytesMax > 0 then
    answer = rowsWithin(key)
  elseif kind == RANGE then
    answer = call('ZRANGEBYLEX', key, low, high, 'LIMIT', '0', limit)
  elseif kind == REVERSE_RANGE then
    answer = call('ZREVRANGEBYLEX', key, high, low, 'LIMIT', '0', limit)
  elseif kind == COUNT then
    answer = call('ZLEXCOUNT', key, low, high)
  else
    answer = {}
    for i, prefix in ipairs(prefixes) do
      local from, to = '[' .. prefix .. low, '(' .. prefix .. high
      local members = kind == ENTRIES and call('ZRANGEBYLEX', key, from, to, 'LIMIT', '0', limit)
        or call('ZREVRANGEBYLEX', key, to, from, 'LIMIT', '0', limit)
      if members[1] then answer[#answer + 1] = { i - 1, members } end
    end
  end
  answers[#answers + 1] = answer
end

answers[#answers + 1] = call('HMGET', gateKey, 'epoch', ARGV[3])
if ARGV[2] == '1' then giveWaitAWrite() end
return answers
