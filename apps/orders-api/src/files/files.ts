import { Inject, Injectable } from '@nestjs/common';
import { eq, lt, sql } from 'drizzle-orm';
import { DRIZZLE } from '../database/database.module.js';
import { files, type Drizzle } from '../database/schema.js';

/** Stands in for an object store that every instance can read. It keeps a file for a week. */
@Injectable()
export class Files {
  constructor(@Inject(DRIZZLE) private readonly drizzle: Drizzle) {}

  /** It replaces the file, since a job that runs again saves under the same id. */
  async save(id: string, content: Uint8Array): Promise<void> {
    await this.drizzle.delete(files).where(lt(files.savedAt, sql`now() - interval '7 days'`));
    await this.drizzle
      .insert(files)
      .values({ id, content })
      .onConflictDoUpdate({ target: files.id, set: { content } });
  }

  async read(id: string): Promise<Uint8Array> {
    const [file] = await this.drizzle.select().from(files).where(eq(files.id, id));
    if (!file) throw new Error(`The file ${id} is no longer kept.`);
    return file.content;
  }
}
