import type { ServerConfig } from '../../base/config/server-config.js'
import { explain, TransientError } from '../../base/core/errors.js'
import type { Finding } from './finding.js'

const answerMs = 5000

/** Writes nothing. */
export async function checkJobStore({ job_store: url }: ServerConfig): Promise<Finding[]> {
  if (url === undefined) return []
  const { Database } = await import('../../storage/postgres/database.js')
  const { hasTables } = await import('../../storage/postgres/schema.js')
  const database = new Database(url, 1, answerMs)
  const { name, query } = database
  const found = (status: Finding['status'], text: string) => [{ status, topic: 'job_store', text }]
  try {
    if (await hasTables(name, query)) {
      const { length } = await query('SELECT id FROM ortserve_replicas WHERE expires_at > now()')
      return found('ok', `${name} answers. Replicas that use it now: ${length}.`)
    }
    const [rights] = await query<{ may: boolean | null }>(
      "SELECT has_schema_privilege(current_schema(), 'CREATE') AS may",
    )
    if (rights?.may) return found('ok', `${name} answers. The first start makes the tables.`)
    const text = `${name} answers, but this user may not make the tables. Grant it CREATE on the schema.`
    return found('fail', text)
  } catch (error) {
    // The server starts while the database is away.
    return found(error instanceof TransientError ? 'warn' : 'fail', explain(error))
  } finally {
    database.close()
  }
}
