import { appendFile } from 'node:fs/promises';
import { setTimeout } from 'node:timers/promises';
import { background, Grain, grain, persistent } from 'windrow';

@grain('Importer')
export class Importer extends Grain {
  @persistent file = '';
  @persistent pageCount = 0;
  @persistent next = 0;

  start(file: string, pageCount: number): void {
    this.file = file;
    this.pageCount = pageCount;
    // The period is how soon a stopped import starts again, and not the pace of its work.
    this.ctx.reminders.set('import', { after: 0, every: '500ms' });
  }

  override onReminder(): void {
    this.ctx.background('import', async (signal) => {
      while (this.next < this.pageCount) {
        await importPage(this.file, this.next, signal);
        this.next += 1;
        await this.ctx.save();
      }
      this.ctx.reminders.delete('import');
    });
  }
}

/** The same import with no reminder. Windrow itself starts it again, until it returns. */
@grain('BackgroundImporter')
export class BackgroundImporter extends Grain {
  @persistent next = 0;

  @background async start(file: string, pageCount: number): Promise<void> {
    while (this.next < pageCount) {
      await importPage(file, this.next, this.ctx.signal);
      this.next += 1;
      await this.ctx.save();
    }
  }
}

/** A crash before the checkpoint repeats a page, so a real import writes by the page's key. */
async function importPage(file: string, page: number, signal: AbortSignal): Promise<void> {
  await setTimeout(20, undefined, { signal });
  await appendFile(file, `${page}\n`);
}
