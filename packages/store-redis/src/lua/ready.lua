-- Readies one partition of a Redis Cluster for an epoch's batches.
-- ARGV: the epoch, its counter, then the number of each member.

writeEvenIfFull()
openGate(ARGV[1], tonumber(ARGV[2]), setOf({ unpack(ARGV, 3) }))
