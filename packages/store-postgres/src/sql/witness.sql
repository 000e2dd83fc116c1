-- Shows that the store has gone back in time. See witness.ts in core.
--
-- One count for all writes would make each commit wait for the flush of the last. So a write counts
-- itself in the first lane that no other is using. A sighting is "lane life count".

-- It changes when the server starts, and when the table is restored into a running one.
create function windrow.life() returns text language plpgsql stable as $$
begin
  if pg_is_in_recovery() then
    raise read_only_sql_transaction using message = 'the server is a standby';
  end if;
  return left(encode(sha256(
    timestamptz_send(pg_postmaster_start_time())
      || textsend(pg_relation_filepath('windrow.write_counts'))
  ), 'hex'), 12);
end $$;

-- Its sighting vouches for all that the transaction has seen, since that was committed earlier.
create function windrow.count_write(cluster bigint) returns text language plpgsql as $$
#variable_conflict use_variable
declare
  life text := windrow.life();
  lane int := 1;
  count bigint;
begin
  while not pg_try_advisory_xact_lock(cluster # -lane) loop lane := lane + 1; end loop;
  insert into windrow.write_counts as w values (cluster, life, lane, 1)
    on conflict on constraint write_counts_pkey do update set count = w.count + 1
    returning w.count into count;
  return concat_ws(' ', lane, life, count);
end $$;

-- All that a read can have seen. Any write of this life vouches for the earlier lives.
create function windrow.sightings(cluster bigint) returns text language plpgsql stable as $$
#variable_conflict use_variable
declare
  life text := windrow.life();
begin
  return coalesce(
    (select string_agg(concat_ws(' ', w.lane, w.life, w.count), ',') from windrow.write_counts w
      where w.cluster = cluster and w.life = life),
    (select string_agg(concat_ws(' ', w.lane, w.life, w.count), ',') from windrow.write_counts w
      where w.cluster = cluster),
    '');
end $$;

-- Ends the epoch if the store lacks any of `seen`, a list of [lane, life, count]. Comes before any lock.
create function windrow.check_seen(cluster bigint, epoch text, seen jsonb) returns void
language plpgsql as $$
#variable_conflict use_variable
begin
  perform from jsonb_array_elements(seen) s where (s->>2)::bigint > coalesce((
    select w.count from windrow.write_counts w
    where w.cluster = cluster and w.life = s->>1 and w.lane = (s->>0)::int
  ), 0);
  if found then perform windrow.end_epoch(cluster, epoch); end if;
end $$;
