import { createHash } from 'node:crypto'
import { Socket } from 'node:net'
import pg from 'pg'
import { messageOf, ServeError, systemCodeOf, TransientError } from '../../base/core/errors.js'
import { redactUrl } from '../../base/formats/messages.js'
import { readParameters } from './connection-parameters.js'
import { planConnections } from './connection-plan.js'

export type Query = <Row = unknown>(text: string, values?: readonly unknown[]) => Promise<Row[]>

const connectMs = 5000
/** By their SQL classes: a wrong login, an absent database or schema, and missing rights or tables. */
const permanentErrors = /^(28|3D|3F|42)/

/** Connections to PostgreSQL. It uses no session state, so a pooler may stand between. */
export class Database {
  /** For messages. */
  readonly name: string
  /** For each host, a pool for each way to connect to it. */
  #pools: pg.Pool[][] | undefined
  /** The first of them that worked, until it fails to connect. Concurrent queries share the search. */
  #chosen: Promise<pg.Pool> | undefined
  readonly #sockets = new Set<Socket>()
  #suspendedBy: unknown
  #isClosed = false

  /** A network that drops packets gives no error of its own, so a statement gets `timeoutMs`. */
  constructor(
    private readonly url: string,
    private readonly connections: number,
    private readonly timeoutMs: number,
    private readonly env = process.env,
  ) {
    // To libpq, a # is part of the password.
    this.name = redactUrl(url.replaceAll('#', '%23'))
  }

  /** A temporary failure is a `TransientError`. The statement may have taken effect all the same. */
  readonly query: Query = (text, values) =>
    this.#withClient((client) => this.#send(client, text, values))

  /** Holds a lock on each of `subjects` until the end. */
  transaction<Result>(
    subjects: readonly string[],
    work: (query: Query) => Promise<Result>,
  ): Promise<Result> {
    const locks = subjects
      .map(lockOf)
      .sort()
      .map((lock) => `SELECT pg_advisory_xact_lock(${lock});`)
    return this.#withClient(async (client) => {
      const query: Query = (text, values) => this.#send(client, text, values)
      // A replica that freezes must not keep the others waiting.
      await query(
        `BEGIN; SET LOCAL idle_in_transaction_session_timeout = ${connectMs}; ${locks.join('')}`,
      )
      const result = await work(query)
      await query('COMMIT')
      return result
    })
  }

  /** Until `resume`, everything fails at once with this error, also what is in progress. */
  suspend(error: unknown): void {
    this.#suspendedBy = error
    for (const socket of this.#sockets) socket.destroy()
  }

  resume(): void {
    this.#suspendedBy = undefined
  }

  /** Does not wait for the other side, which may be frozen. */
  close(): void {
    this.#isClosed = true
    for (const pool of this.#pools?.flat() ?? []) pool.end().catch(() => {})
    for (const socket of this.#sockets) socket.destroySoon()
  }

  async #withClient<Result>(work: (client: pg.PoolClient) => Promise<Result>): Promise<Result> {
    if (this.#suspendedBy !== undefined) throw this.#suspendedBy
    if (this.#isClosed) this.#fail(new Error('Its connections have been closed'))
    this.#pools ??= planConnections(readParameters(this.url, this.env), this.env).map((ways) =>
      ways.map((config) => this.#makePool(config)),
    )
    const client = await this.#connect(this.#pools).catch((error: unknown) => this.#fail(error))
    try {
      const result = await work(client)
      client.release()
      return result
    } catch (error) {
      // Closing the connection rolls back, also where it is too broken to be told to.
      client.release(true)
      throw error
    }
  }

  async #connect(hosts: pg.Pool[][], isRetry = false): Promise<pg.PoolClient> {
    this.#chosen ??= this.#choose(hosts)
    const chosen = this.#chosen
    let pool: pg.Pool | undefined
    try {
      pool = await chosen
      return await pool.connect()
    } catch (error) {
      if (this.#chosen === chosen) this.#chosen = undefined
      const hasOtherWay = hosts.length > 1 || isTlsRejection(error)
      if (pool === undefined || isRetry || !hasOtherWay || this.#suspendedBy !== undefined)
        throw error
      return this.#connect(hosts, true)
    }
  }

  async #choose(hosts: pg.Pool[][]): Promise<pg.Pool> {
    let failure: unknown
    for (const ways of hosts) {
      for (const pool of ways) {
        try {
          const client = await pool.connect()
          client.release()
          return pool
        } catch (error) {
          if (this.#suspendedBy !== undefined) throw error
          // That a server has no TLS says less than why it rejected the plain connection.
          if (pool === ways[0] || loginErrorOf(error) !== 'NO_TLS') failure = error
          if (!isTlsRejection(error)) break
        }
      }
    }
    throw failure
  }

  #makePool(config: pg.PoolConfig): pg.Pool {
    const pool = new pg.Pool({
      ...config,
      max: this.connections,
      connectionTimeoutMillis: config.connectionTimeoutMillis ?? connectMs,
      query_timeout: this.timeoutMs,
      stream: () => {
        const socket: Socket = new Socket().once('close', () => this.#sockets.delete(socket))
        this.#sockets.add(socket)
        return socket
      },
    })
    // A connection that breaks also fails the query that it has, if any.
    return pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}))
  }

  async #send<Row>(
    to: pg.PoolClient,
    text: string,
    values: readonly unknown[] | undefined,
  ): Promise<Row[]> {
    if (this.#suspendedBy !== undefined) throw this.#suspendedBy
    const result = await to
      .query(text, values && [...values])
      .catch((error: unknown) => this.#fail(error))
    return result.rows
  }

  #fail(error: unknown): never {
    if (this.#suspendedBy !== undefined) throw this.#suspendedBy
    const cause = (messageOf(error) || systemCodeOf(error))?.replace(/\.$/, '')
    const isPermanent =
      (error instanceof pg.DatabaseError && permanentErrors.test(error.code ?? '')) ||
      loginErrorOf(error) !== undefined
    if (isPermanent)
      throw new ServeError(
        'INTERNAL',
        `Cannot use the database ${this.name}`,
        `${cause}. Check job_store.`,
      )
    throw new TransientError(
      'DATABASE_UNAVAILABLE',
      `The database ${this.name} is unreachable`,
      `${cause}. Try again shortly.`,
    )
  }
}

/** Whether TLS, or the lack of it, is the cause. */
function isTlsRejection(error: unknown): boolean {
  const code = loginErrorOf(error)
  return code === 'NO_TLS' || code === 'TLS'
}

/** Why a connection was rejected. node-postgres gives most of these no code, so only their text tells. */
function loginErrorOf(error: unknown): 'NO_TLS' | 'TLS' | 'PASSWORD' | undefined {
  const message = messageOf(error)
  if (/does not support SSL/.test(message)) return 'NO_TLS'
  // 28000 is for a connection that pg_hba.conf bars, as it may for having TLS or for lacking it.
  const isTls =
    error instanceof pg.DatabaseError
      ? error.code === '28000' || /SSL|TLS/.test(message)
      : /SSL|certificate|CERT|CRL/.test(`${message} ${systemCodeOf(error)}`)
  if (isTls) return 'TLS'
  return message.startsWith('SASL') ? 'PASSWORD' : undefined
}

export function lockOf(subject: string): number {
  return createHash('sha256').update(`ortserve ${subject}`).digest().readIntBE(0, 6)
}
