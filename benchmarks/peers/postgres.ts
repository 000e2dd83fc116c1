// PostgreSQL by hand, through pg: what a team writes when it has no actors.

import pg from 'pg';
import { check, closedLoop, type Figures, type Parameters } from '../harness/load.js';
import { startPostgres } from '../harness/postgres.js';
import { anyTwo, OPENING_BALANCE, type Pair, toTheFirst } from '../harness/transfers.js';
import { serve } from '../harness/worker.js';

async function increment(parameters: Parameters): Promise<Figures> {
  const { size } = parameters;
  const { url, query } = await startPostgres();
  await query(`create table counter (id int primary key, count bigint) with (fillfactor = 50);
    insert into counter select id, 0 from generate_series(0, ${size - 1}) id`);
  const pool = new pg.Pool({ connectionString: url, max: 16 });
  const text = 'update counter set count = count + 1 where id = $1 returning count';
  let added = 0;
  const figures = await closedLoop(parameters, async (i) => {
    await pool.query({ name: 'increment', text, values: [i % size] });
    added += 1;
  });
  await pool.end();
  const [stored] = await query('select sum(count) from counter');
  check(Number(stored?.sum) === added, 'the total');
  return figures;
}

/** The quickest way: one round trip to a procedure, which takes its locks in order. */
async function transfers(parameters: Parameters, pair: Pair): Promise<Figures> {
  const { size } = parameters;
  const { url, query } = await startPostgres();
  await query(`create table account (id int primary key, balance bigint not null) with (fillfactor = 50);
    insert into account select id, ${OPENING_BALANCE} from generate_series(0, ${size - 1}) id;
    create function transfer(a int, b int) returns void language plpgsql as $$ begin
      perform 1 from account where id in (a, b) order by id for update;
      update account set balance = balance + case id when a then -1 else 1 end where id in (a, b);
    end $$`);
  const pool = new pg.Pool({ connectionString: url, max: 16 });
  const figures = await closedLoop(parameters, () =>
    pool.query({ name: 'transfer', text: 'select transfer($1, $2)', values: pair(size) }),
  );
  await pool.end();
  const [stored] = await query('select sum(balance) from account');
  check(Number(stored?.sum) === size * OPENING_BALANCE, 'the total');
  return figures;
}

serve({
  increment,
  transfer: (parameters: Parameters) => transfers(parameters, anyTwo),
  hotTransfer: (parameters: Parameters) => transfers(parameters, toTheFirst),
});
