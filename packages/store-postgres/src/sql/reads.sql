-- Reads. Each gives its sightings, and then a line of words for each thing found, all from one
-- snapshot. Bytes are in hex. The settings make each page a walk along an index, with or without
-- statistics.

-- "place state epoch owner deaths entries body"
create function windrow.read_records(cluster bigint, ids bytea[]) returns setof text
language plpgsql stable as $$
#variable_conflict use_variable
begin
  return next windrow.sightings(cluster);
  return query
    select concat_ws(' ', i, r.state, r.epoch, r.owner, r.deaths, windrow.entries_text(r.entries),
      encode(r.body, 'hex'))
    from generate_series(1, cardinality(ids)) i, lateral (
      select * from windrow.records r where r.cluster = cluster and r.key = windrow.key_of(ids[i])
      offset 0
    ) r;
end $$;

-- "place key value", for any number of ranges.
create function windrow.read_rows(
  cluster bigint, ids bytea[], froms bytea[], tos bytea[], descending boolean[], limits bigint[],
  sizes bigint[]
) returns setof text language plpgsql stable as $$
#variable_conflict use_variable
begin
  return next windrow.sightings(cluster);
  return query
    select concat_ws(' ', i, encode(w.key, 'hex'), encode(w.value, 'hex'))
    from generate_series(1, cardinality(ids)) i, lateral (
      select w.*, sum(length(w.value)) over (rows unbounded preceding) - length(w.value) as sent
      from (
        (select w.key, w.value from windrow.record_rows w
          where not descending[i] and w.cluster = cluster and w.record = windrow.key_of(ids[i])
            and w.key >= froms[i] and w.key < tos[i]
          order by w.key limit limits[i])
        union all
        (select w.key, w.value from windrow.record_rows w
          where descending[i] and w.cluster = cluster and w.record = windrow.key_of(ids[i])
            and w.key >= froms[i] and w.key < tos[i]
          order by w.key desc limit limits[i])
      ) w
    ) w
    where w.sent < sizes[i];
end $$;

-- "time id"
create function windrow.read_due(
  cluster bigint, partitions int[], until bigint, after_at bigint, after_id bytea, size bigint
) returns setof text language plpgsql stable as $$
#variable_conflict use_variable
begin
  return next windrow.sightings(cluster);
  return query
    select concat_ws(' ', r.wake_at, encode(r.id, 'hex'))
    from unnest(partitions) p, lateral (
      select r.wake_at, r.id from windrow.records r
      where r.cluster = cluster and r.partition = p and r.wake_at <= until
        and (r.wake_at, windrow.head_of(r.id)) >= (after_at, windrow.head_of(after_id))
        and (r.wake_at = after_at and r.id <= after_id) is false
      order by r.wake_at, windrow.head_of(r.id) fetch first (size) rows with ties
    ) r
    order by r.wake_at, r.id limit size;
end $$;

-- "place position". The entries of the index at each place start with so many bytes of its name.
create function windrow.read_index(
  cluster bigint, name_lengths int[], froms bytea[], tos bytea[], descending boolean, size bigint
) returns setof text language plpgsql stable as $$
#variable_conflict use_variable
begin
  return next windrow.sightings(cluster);
  return query
    select concat_ws(' ', hit.i, encode(hit.at, 'hex')) from (
      select i, substring(e.whole from name_lengths[i] + 1) as at
      from generate_series(1, cardinality(froms)) i, lateral (
        (select e.head || e.tail as whole from windrow.entries e
          where not descending and e.cluster = cluster
            and e.head between windrow.head_of(froms[i]) and windrow.head_of(tos[i])
            and e.head || e.tail >= froms[i] and e.head || e.tail < tos[i]
          order by e.head fetch first (size) rows with ties)
        union all
        (select e.head || e.tail from windrow.entries e
          where descending and e.cluster = cluster
            and e.head between windrow.head_of(froms[i]) and windrow.head_of(tos[i])
            and e.head || e.tail >= froms[i] and e.head || e.tail < tos[i]
          order by e.head desc fetch first (size) rows with ties)
      ) e
    ) hit
    order by case when descending then hit.at end desc, hit.at, hit.i limit size;
end $$;

create function windrow.count_index(cluster bigint, names bytea[]) returns setof text
language plpgsql stable as $$
#variable_conflict use_variable
begin
  return next windrow.sightings(cluster);
  return query
    select (
      select coalesce(sum(n.count), 0)::text from windrow.entry_counts n
      where n.cluster = cluster and n.name = wanted
    ) from unnest(names) wanted;
end $$;

-- "key id body_bytes has_rows wake_at"
create function windrow.scan(cluster bigint, start bytea, size bigint) returns setof text
language plpgsql stable as $$
#variable_conflict use_variable
begin
  return next windrow.sightings(cluster);
  return query
    select concat_ws(' ', encode(r.key, 'hex'), encode(r.id, 'hex'), coalesce(length(r.body), 0),
      exists(
        select from windrow.record_rows w where w.cluster = cluster and w.record = r.key offset 0),
      r.wake_at)
    from windrow.records r where r.cluster = cluster and r.key >= start order by r.key limit size;
end $$;

do $$
declare
  name text;
begin
  foreach name in array
    '{read_membership,read_records,read_rows,read_due,read_index,count_index,scan}'::text[]
  loop
    execute format(
      'alter function windrow.%I set enable_seqscan = off set enable_bitmapscan = off '
      'set enable_sort = off set plan_cache_mode = force_generic_plan set jit = off', name);
  end loop;
end $$;
