-- Answers many reads in one call.
-- ARGV[1]: the requests, as written by reader.ts. ARGV[2]: '1' if a WAIT follows.
-- Returns one answer for each request.

local RECORD, RANGE, REVERSE_RANGE = 1, 2, 3 -- and 4 counts a range
local blob, at, answers = ARGV[1], 1, {}

while at <= #blob do
  local kind, key, low, high, limit, answer
  kind, key, low, high, limit, at = unpackStruct('<BHc0Hc0Hc0Bc0', blob, at)
  if kind == RECORD then
    answer = { call('GET', key) }
    if answer[1] and select(2, unpackStruct(HEADER, answer[1])) == 1 then
      answer[2] = call('GET', keyBeside(key, 'b'))
    end
  elseif kind == RANGE then
    answer = call('ZRANGEBYLEX', key, low, high, 'LIMIT', '0', limit)
  elseif kind == REVERSE_RANGE then
    answer = call('ZREVRANGEBYLEX', key, high, low, 'LIMIT', '0', limit)
  else
    answer = call('ZLEXCOUNT', key, low, high)
  end
  answers[#answers + 1] = answer
end

if ARGV[2] == '1' then giveWaitAWrite() end
return answers
