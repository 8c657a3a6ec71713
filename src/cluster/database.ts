import { createHash } from 'node:crypto'
import { Socket } from 'node:net'
import pg from 'pg'
import { messageOf, PassingError, ServeError, systemCodeOf } from '../core/errors.js'
import { redactUrl } from '../formats/redact.js'

export type Query = <Row = unknown>(text: string, values?: readonly unknown[]) => Promise<Row[]>

const connectMs = 5000
/** By their SQL classes: a wrong login, an absent database or schema, and missing rights or tables. */
const lastingFaults = /^(28|3D|3F|42)/

/** Connections to PostgreSQL. It uses no session state, so a pooler may stand between. */
export class Database {
  /** For messages. */
  readonly name: string
  readonly #pool: pg.Pool
  readonly #sockets = new Set<Socket>()
  #outage: unknown

  /** A network that drops packets gives no error of its own, so a statement gets `answerMs`. */
  constructor(url: string, connections: number, answerMs: number) {
    this.name = redactUrl(url)
    this.#pool = new pg.Pool({
      connectionString: url,
      max: connections,
      fallback_application_name: 'ortserve',
      connectionTimeoutMillis: connectMs,
      query_timeout: answerMs,
      keepAlive: true,
      stream: () => {
        const socket: Socket = new Socket().once('close', () => this.#sockets.delete(socket))
        this.#sockets.add(socket)
        return socket
      },
    })
    // A connection that breaks also fails the query that it has, if any.
    this.#pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}))
  }

  /** A failure that may pass is a `PassingError`. The statement may have taken effect all the same. */
  readonly query: Query = (text, values) => this.#send(this.#pool, text, values)

  /** Holds a lock on each of `subjects` until the end. */
  async transaction<Result>(
    subjects: readonly string[],
    work: (query: Query) => Promise<Result>,
  ): Promise<Result> {
    if (this.#outage !== undefined) throw this.#outage
    const client = await this.#pool.connect().catch((error: unknown) => this.#fail(error))
    const query: Query = (text, values) => this.#send(client, text, values)
    const locks = subjects
      .map(lockOf)
      .sort()
      .map((lock) => `SELECT pg_advisory_xact_lock(${lock});`)
    try {
      // A replica that freezes must not keep the others waiting.
      await query(
        `BEGIN; SET LOCAL idle_in_transaction_session_timeout = ${connectMs}; ${locks.join('')}`,
      )
      const result = await work(query)
      await query('COMMIT')
      client.release()
      return result
    } catch (error) {
      // Closing the connection rolls back, also where it is too broken to be told to.
      client.release(true)
      throw error
    }
  }

  /** Until `resume`, everything fails at once with this error, also what is under way. */
  suspend(outage: unknown): void {
    this.#outage = outage
    for (const socket of this.#sockets) socket.destroy()
  }

  resume(): void {
    this.#outage = undefined
  }

  /** Does not wait for the other side, which may be frozen. */
  close(): void {
    this.#pool.end().catch(() => {})
    for (const socket of this.#sockets) socket.destroySoon()
  }

  async #send<Row>(
    to: pg.Pool | pg.PoolClient,
    text: string,
    values: readonly unknown[] | undefined,
  ): Promise<Row[]> {
    if (this.#outage !== undefined) throw this.#outage
    const result = await to
      .query(text, values && [...values])
      .catch((error: unknown) => this.#fail(error))
    return result.rows
  }

  #fail(error: unknown): never {
    if (this.#outage !== undefined) throw this.#outage
    const cause = (messageOf(error) || systemCodeOf(error))?.replace(/\.$/, '')
    const isLasting =
      (error instanceof pg.DatabaseError && lastingFaults.test(error.code ?? '')) ||
      /^SASL|SSL|certificate/.test(cause ?? '')
    if (isLasting)
      throw new ServeError(
        'INTERNAL',
        `Cannot use the database ${this.name}`,
        `${cause}. Check job_store.`,
      )
    throw new PassingError(
      'UNAVAILABLE',
      `The database ${this.name} is away`,
      `${cause}. Try again shortly.`,
    )
  }
}

export function lockOf(subject: string): number {
  return createHash('sha256').update(`ortserve ${subject}`).digest().readIntBE(0, 6)
}
