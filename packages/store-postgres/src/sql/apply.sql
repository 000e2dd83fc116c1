-- A batch, by the rules of operations.ts in store-local. It locks and judges every record in one
-- statement, and then makes each kind of change in one more.
--
-- Every batch comes sorted by id, so racing ones lock in one order. Each row is found by a lateral
-- subquery and changed by its ctid, which leaves the planner no way to read a whole table.

-- Null if the batch may go on, or else the outcome of all its operations. A sweep has no round.
create function windrow.refusal_of(cluster bigint, epoch text, writer bigint, round bigint)
returns text language plpgsql as $$
#variable_conflict use_variable
declare
  latest bigint;
begin
  perform pg_advisory_xact_lock_shared(cluster);
  select coalesce(r.round, 0) into latest from windrow.clusters c
    left join windrow.rounds r on r.cluster = cluster and r.writer = writer
    where c.cluster = cluster and c.epoch = epoch;
  if not found then return 'epochOver'; end if;
  if round > latest then
    -- Waits for the batches of earlier rounds that are still running.
    perform pg_advisory_xact_lock(cluster # writer);
    insert into windrow.rounds as r values (cluster, writer, round)
      on conflict on constraint rounds_pkey do update set round = greatest(r.round, excluded.round);
  else
    perform pg_advisory_xact_lock_shared(cluster # writer);
  end if;
  perform from windrow.rounds r where r.cluster = cluster and r.writer = writer and r.round > round;
  return case when found then 'unknown' end;
end $$;

create function windrow.entries_text(entries bytea[]) returns text language sql immutable as $$
  select coalesce(string_agg(encode(entry, 'hex'), ','), '') from unnest(entries) entry
$$;

-- The caller gives up on a connection that is silent.
create function windrow.report_progress() returns boolean language plpgsql as $$
begin
  raise info 'still deleting rows';
  return true;
end $$;

-- A range with no bounds is all of its record's rows. Their keys have at most 1,100 bytes.
create function windrow.delete_rows(cluster bigint, records bytea[], froms bytea[], tos bytea[])
returns void language plpgsql as $$
#variable_conflict use_variable
begin
  delete from windrow.record_rows w using (
    select hit.ctid, row_number() over () as n
    from generate_series(1, cardinality(records)) i, lateral (
      select w.ctid from windrow.record_rows w
      where w.cluster = cluster and w.record = records[i] and w.key >= coalesce(froms[i], '')
        and w.key < coalesce(tos[i], decode(repeat('ff', 1101), 'hex'))
      offset 0
    ) hit
  ) d
  where w.ctid = d.ctid and (d.n % 10000 <> 0 or windrow.report_progress());
end $$;

create procedure windrow.apply(
  cluster bigint, epoch text, writer bigint, counter bigint, live bigint[], round bigint, seen jsonb,
  -- One item for each operation. Its place is its number in these, from 1. A defer's `from` is in
  -- `numbers`. Null means "unchanged" in `bodies`, `deaths` and `entry_counts`. An array that would
  -- hold only nulls and falses is empty.
  kinds text[], ids bytea[], partitions int[], tokens bigint[], numbers bigint[], bodies bytea[],
  sets_wake boolean[], wakes bigint[], deaths int[], releases boolean[],
  entry_starts int[], entry_counts int[],
  entries bytea[],
  -- In the order of the caller's batch: each conditional commit, and the operation before it.
  conditionals int[], conditions int[],
  row_places int[], row_keys bytea[], row_values bytea[],
  range_places int[], range_froms bytea[], range_tos bytea[],
  inout refusal text default null, inout sighting text default null,
  inout outcomes text default null, inout claims text default null
) language plpgsql as $$
#variable_conflict use_variable
declare
  verdicts text[];
  keys bytea[];
  tids tid[];
  places int[];
  done_count int;
  try_count int := 0;
  is_plain boolean := 'commit' = all(kinds) and releases = '{}' and entry_counts = '{}'
    and deaths = '{}' and conditionals = '{}';
begin
  loop
    call windrow.begin_write();
    perform windrow.check_seen(cluster, epoch, seen);
    refusal := windrow.refusal_of(cluster, epoch, writer, round);
    if refusal is not null then
      commit;
      return;
    end if;

    -- Most batches only write to records that their writer holds. One statement locks and writes
    -- those. If it misses any, the batch starts again, and is judged.
    if is_plain then
      update windrow.records r set
        number = numbers[i], state = 'written',
        body = case when bodies[i] is null then r.body when length(bodies[i]) > 0 then bodies[i] end,
        wake_at = case when sets_wake[i] then wakes[i] else r.wake_at end
      from generate_series(1, cardinality(ids)) i, lateral (
        select r.ctid from windrow.records r
        where r.cluster = cluster and r.key = windrow.key_of(ids[i]) offset 0
      ) hit
      where r.ctid = hit.ctid and r.owner = writer and r.token = tokens[i]
        and r.number + 1 = numbers[i] and r.epoch = epoch and r.state <> 'released';
      get diagnostics done_count = row_count;
      verdicts := array_fill('write'::text, array[done_count]);
      exit when done_count = cardinality(ids);
      rollback;
      is_plain := false;
      continue;
    end if;

    select array_agg(o.key), array_agg(r.ctid), array_agg(case kinds[o.i]
      when 'commit' then case
        when r.is_mine is not true or r.token <> tokens[o.i] then 'refused'
        when r.number = numbers[o.i] and r.state <> 'claimed' then 'repeat'
        when r.state = 'released' or r.number + 1 <> numbers[o.i] then 'refused'
        when releases[o.i] and coalesce(length(bodies[o.i]) = 0, r.is_empty) then 'delete'
        else 'write' end
      when 'create' then case
        when r.is_mine and r.token = tokens[o.i] and r.number = numbers[o.i]
          and r.state <> 'claimed' then 'repeat'
        when r.ctid is not null or numbers[o.i] <> 1 then 'refused'
        when releases[o.i] and coalesce(length(bodies[o.i]), 0) = 0 then 'nothing'
        else 'make' end
      when 'claim' then case
        when r.ctid is null then 'open'
        when r.state = 'released' then 'take'
        when r.is_dead then 'inherit'
        when not r.is_mine or r.token > tokens[o.i] then 'held'
        when r.token < tokens[o.i] then 'take'
        else 'have' end
      when 'defer' then case when r.wake_at = numbers[o.i] then 'defer' else 'refused' end
      when 'purge' then case
        when (r.state = 'released' or r.is_dead) and entries[entry_starts[o.i]] = any(r.entries)
        then 'delete' else 'refused' end
      when 'sweep' then case when r.is_dead and r.is_empty then 'delete' else 'refused' end
    end)
    into keys, tids, verdicts
    from (select i, windrow.key_of(ids[i]) as key from generate_series(1, cardinality(ids)) i) o
    left join lateral (
      select r.ctid, r.token, r.number, r.state, r.wake_at, r.entries, r.body is null as is_empty,
        r.owner = writer and r.epoch = epoch as is_mine,
        r.epoch <> epoch or (r.owner <> writer and r.owner <= counter and r.owner <> all(live))
          as is_dead
      from windrow.records r where r.cluster = cluster and r.key = o.key for update
    ) r on true;

    for n in 1 .. cardinality(conditionals) loop
      if verdicts[conditionals[n]] <> 'repeat' and coalesce(verdicts[conditions[n]], 'refused')
        not in ('repeat', 'write', 'make', 'nothing', 'delete', 'defer')
      then
        verdicts[conditionals[n]] := 'refused';
      end if;
    end loop;

    -- A record that is absent cannot be locked. So these come before any other write, and the batch
    -- starts again if another has made one of them meanwhile.
    exit when not verdicts && '{make,open}';
    insert into windrow.records
      select cluster, writer, tokens[i], (verdicts[i] = 'make')::int, wakes[i], partitions[i],
        coalesce(deaths[i], 0), keys[i], ids[i], epoch,
        case when verdicts[i] = 'open' then 'claimed' when releases[i] then 'released'
          else 'written' end,
        case when entry_counts[i] > 0 then array(
          select entries[entry_starts[i] + n] from generate_series(0, entry_counts[i] - 1) n) end,
        nullif(bodies[i], '')
      from generate_series(1, cardinality(ids)) i where verdicts[i] in ('make', 'open')
      on conflict do nothing;
    get diagnostics done_count = row_count;
    exit when done_count =
      cardinality(array_positions(verdicts, 'make') || array_positions(verdicts, 'open'));
    rollback;
    try_count := try_count + 1;
    if try_count = 100 then
      refusal := 'unknown';
      return;
    end if;
  end loop;

  if 'delete' = any(verdicts) or 0 <= any(entry_counts) then
    with changed as (
      select i, (select r.entries from windrow.records r where r.ctid = tids[i]) as before,
        case when verdicts[i] = 'delete' then '{}' else array(
          select entries[entry_starts[i] + n] from generate_series(0, entry_counts[i] - 1) n
        ) end as after
      from generate_series(1, cardinality(ids)) i
      where verdicts[i] = 'delete' or (verdicts[i] in ('write', 'make') and entry_counts[i] >= 0)
    ), dropped as (
      delete from windrow.entries e
      using (
        select entry || decode('00', 'hex') || ids[c.i] as whole from changed c, unnest(c.before) entry
        where entry <> all(c.after)
      ) d, lateral (
        select e.ctid from windrow.entries e where e.cluster = cluster
          and e.head = windrow.head_of(d.whole) and e.digest = windrow.digest_of(d.whole) offset 0
      ) hit
      where e.ctid = hit.ctid
      returning e.head, -1 as change
    ), added as (
      insert into windrow.entries as e
      select cluster, windrow.head_of(a.whole), windrow.digest_of(a.whole), windrow.tail_of(a.whole)
      from (
        select entry || decode('00', 'hex') || ids[c.i] as whole from changed c, unnest(c.after) entry
        where entry <> all(coalesce(c.before, '{}')) offset 0
      ) a
      on conflict do nothing
      returning e.head, 1 as change
    ), changes as (
      select substring(e.head for position(decode('fe', 'hex') in e.head)) as name,
        sum(e.change) as count
      from (select * from dropped union all select * from added) e
      group by 1 having sum(e.change) <> 0
    ), replaced as (
      delete from windrow.entry_counts n
      using changes c, lateral (
        select n.ctid from windrow.entry_counts n where n.cluster = cluster and n.name = c.name
        for update skip locked
      ) hit
      where n.ctid = hit.ctid
      returning n.name, n.count
    )
    insert into windrow.entry_counts
      select cluster, n.name, sum(n.count)
      from (select * from changes union all select * from replaced) n
      group by n.name having sum(n.count) <> 0;
  end if;

  places := array_positions(verdicts, 'write');
  if places <> '{}' and not is_plain then
    update windrow.records r set
      number = numbers[i],
      state = case when releases[i] then 'released' else 'written' end,
      body = case when bodies[i] is null then r.body when length(bodies[i]) > 0 then bodies[i] end,
      wake_at = case when sets_wake[i] then wakes[i] else r.wake_at end,
      deaths = coalesce(deaths[i], r.deaths),
      entries = case when entry_counts[i] is null then r.entries when entry_counts[i] > 0 then array(
        select entries[entry_starts[i] + n] from generate_series(0, entry_counts[i] - 1) n) end
    from unnest(places) i where r.ctid = tids[i];
  end if;

  places := array_positions(verdicts, 'take') || array_positions(verdicts, 'inherit');
  if places <> '{}' then
    update windrow.records r set
      state = 'claimed', epoch = epoch, owner = writer, token = tokens[i],
      deaths = least(r.deaths + (verdicts[i] = 'inherit')::int, 32767)
    from unnest(places) i where r.ctid = tids[i];
  end if;

  places := array_positions(verdicts, 'defer');
  if places <> '{}' then
    update windrow.records r set wake_at = wakes[i] from unnest(places) i where r.ctid = tids[i];
  end if;

  if row_places <> '{}' then
    insert into windrow.record_rows
      select cluster, windrow.key_of(ids[row_places[n]]), row_keys[n], row_values[n]
      from generate_series(1, cardinality(row_places)) n
      where verdicts[row_places[n]] in ('write', 'make')
      on conflict on constraint record_rows_key do update set value = excluded.value;
  end if;

  if range_places <> '{}' then
    perform windrow.delete_rows(cluster, array(
      select case when verdicts[i] in ('write', 'make') then windrow.key_of(ids[i]) end
      from unnest(range_places) i
    ), range_froms, range_tos);
  end if;

  places := array_positions(verdicts, 'delete');
  if places <> '{}' then
    perform windrow.delete_rows(cluster, array(select keys[i] from unnest(places) i), '{}', '{}');
    delete from windrow.records r using unnest(places) i where r.ctid = tids[i];
  end if;

  -- "place epoch owner number deaths entries body". One value can hold only so much, so the claims
  -- after the first 16 MB are left out, and the caller repeats them.
  if verdicts && '{take,inherit,have,held}' then
    select string_agg(concat_ws(' ', c.i, c.epoch, c.owner, c.number, c.deaths,
      windrow.entries_text(c.entries), encode(c.body, 'hex')), ';')
    into claims
    from (
      select i, r.*, sum(length(r.body)) over (rows unbounded preceding) - length(r.body) as sent
      from generate_series(1, cardinality(ids)) i, lateral (
        select r.epoch, r.owner, r.number, r.deaths, r.entries,
          case when verdicts[i] <> 'held' then r.body end as body
        from windrow.records r where r.cluster = cluster and r.key = keys[i] offset 0
      ) r
      where verdicts[i] in ('take', 'inherit', 'have', 'held')
    ) c
    where coalesce(c.sent, 0) < 16000000;
  end if;

  outcomes := array_to_string(verdicts, ' ');
  sighting := windrow.count_write(cluster);
  commit;
end $$;
