-- What every write shares. A write is one CALL, which commits before it answers. A function would
-- keep its locks until the caller had read the answer, and a frozen caller never does.
--
-- Locks are taken in one order: the cluster's, the writer's, records, and last a lane. The first
-- two and the last are advisory, and their keys are `cluster`, `cluster # writer` and `cluster # -lane`.

-- Its settings end with the transaction.
create procedure windrow.begin_write() language plpgsql as $$
begin
  if current_setting('transaction_isolation') <> 'read committed' then
    commit;
    set transaction isolation level read committed;
  end if;
  if current_setting('synchronous_commit') not in ('on', 'remote_apply') then
    set local synchronous_commit = on;
  end if;
  -- The caller has given up by then.
  set local lock_timeout = '5s';
  -- A commit that stops waiting for its standby says so only in a warning.
  set local client_min_messages = warning;
  -- A plan is kept while its table grows, so it must not rest on statistics.
  set local enable_seqscan = off;
  set local enable_bitmapscan = off;
  set local plan_cache_mode = force_generic_plan;
  set local jit = off;
end $$;

create function windrow.now_ms() returns bigint language sql
  as 'select floor(extract(epoch from clock_timestamp()) * 1000)::bigint';

-- Every member is then dead, and every record vacant. The next join begins another epoch, once no
-- silo can still be answering reads under a lease of this one.
create function windrow.end_epoch(cluster bigint, epoch text) returns void language plpgsql as $$
#variable_conflict use_variable
begin
  -- Waits for the batches that are running. To them, the next epoch's owners would look dead.
  perform pg_advisory_xact_lock(cluster);
  perform from windrow.clusters c where c.cluster = cluster and c.epoch = epoch for update;
  if not found then return; end if;
  with gone as (delete from windrow.members m where m.cluster = cluster returning m.expires_at)
  update windrow.clusters c set
    epoch = '', life = null, version = c.version + 1,
    -- A second is the usual length of a lease, for those that the store has lost.
    closed_until = greatest(windrow.now_ms() + 1000, (select max(g.expires_at) from gone g))
  where c.cluster = cluster;
end $$;
