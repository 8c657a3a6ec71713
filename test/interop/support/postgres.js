import { execFile } from 'node:child_process'
import {
  chmodSync,
  chownSync,
  cpSync,
  mkdtempSync,
  readdirSync,
  rmSync,
  writeFileSync,
} from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import pg from 'pg'
import { postgresPackages } from './programs.js'
import { freePorts, startService } from './services.js'

/** PostgreSQL rejects to run as root. */
const user = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {}

/** `newDatabase` resolves with a URL. `stop` takes a signal: SIGQUIT is a crash, and SIGINT a clean stop. */
export async function startPostgres(t, settings = []) {
  const cwd = mkdtempSync(join(tmpdir(), 'ortserve-postgres-'))
  chmodSync(cwd, 0o777)
  // That user may not be able to read the cache.
  const filter = (path) => !/\/(bitcode|locale|doc|man)$/.test(path)
  cpSync(join(await postgresPackages(), 'usr'), join(cwd, 'usr'), {
    recursive: true,
    verbatimSymlinks: true,
    filter,
  })
  const libraries = readdirSync(join(cwd, 'usr/lib')).find((name) => name.includes('-linux-'))
  const options = { ...user, cwd, env: { LD_LIBRARY_PATH: join(cwd, 'usr/lib', libraries) } }
  const program = (name) => join(cwd, 'usr/lib/postgresql/15/bin', name)
  await promisify(execFile)(
    program('initdb'),
    ['-D', 'data', '-U', 'test', '-E', 'UTF8', '--no-sync'],
    options,
  )

  const [port] = await freePorts(1)
  const urlOf = (database) => `postgres://test:secret-word@127.0.0.1:${port}/${database}`
  async function query(url, text, values) {
    const client = new pg.Client(url).on('error', () => {})
    await client.connect()
    return (await client.query(text, values).finally(() => client.end())).rows
  }
  const flags = [
    `port=${port}`,
    'listen_addresses=127.0.0.1',
    'unix_socket_directories=',
    'jit=off',
    ...settings,
  ]
  const args = ['-D', 'data', ...flags.flatMap((it) => ['-c', it])]
  const isReady = () => query(urlOf('postgres'), 'SELECT 1')
  let [service, databases] = [undefined, 0]
  const start = async () => {
    service = await startService({ teardown() {} }, program('postgres'), args, {
      ...options,
      isReady,
    })
  }
  t.teardown(() =>
    service.stop('SIGQUIT').then(() => rmSync(cwd, { recursive: true, force: true })),
  )
  await start()
  return {
    start,
    stop: (signal) => service.stop(signal),
    query,
    urlOf,
    libpq: join(cwd, 'usr/lib', libraries, 'libpq.so.5'),
    writeData(name, content) {
      const path = join(cwd, 'data', name)
      writeFileSync(path, content, { mode: 0o600 })
      chownSync(path, user.uid ?? -1, user.gid ?? -1)
    },
    async newDatabase() {
      const name = `test${++databases}`
      await query(urlOf('postgres'), `CREATE DATABASE ${name}`)
      return urlOf(name)
    },
  }
}
