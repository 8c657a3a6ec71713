// Holds `Database` to what libpq itself makes of the same URL and variables.
import { execFileSync } from 'node:child_process'
import { cpSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { Database } from '../../../dist/src/storage/postgres/database.js'
import { until } from '../../support/control.js'
import { tempFolder } from '../../support/files.js'
import { freePorts } from './services.js'

const askLibpq = `
import ctypes, json, os, sys
libpq = ctypes.CDLL(sys.argv[1])
libpq.PQconnectdb.restype = ctypes.c_void_p

def outcome(url: str, env: dict[str, str]) -> str:
    os.environ.clear()
    os.environ.update(env)
    connection = ctypes.c_void_p(libpq.PQconnectdb(url.encode()))
    is_open, is_secure = libpq.PQstatus(connection) == 0, libpq.PQsslInUse(connection)
    libpq.PQfinish(connection)
    return ("tls" if is_secure else "plain") if is_open else "refused"

print(json.dumps([outcome(*case) for case in json.load(sys.stdin)]))
`

/** It leaves TLS on, so it comes last. */
export function testConnections(t, postgres) {
  const cwd = tempFolder(t, { 'home/.postgresql/.keep': '' })
  const openssl = (line) => execFileSync('openssl', line.split(' '), { cwd, stdio: 'pipe' })
  for (const [name, subject] of [
    ['server', '127.0.0.1'],
    ['other', 'other'],
    ['client', 'holder'],
  ]) {
    openssl(
      `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=${subject} -keyout ${name}.key -out ${name}.crt`,
    )
  }
  const file = (name) => join(cwd, name)
  cpSync(file('other.crt'), file('home/.postgresql/root.crt'))
  const { port } = new URL(postgres.urlOf(''))
  const url = (query, user = 'test', host = '127.0.0.1') =>
    `postgres://${user}@${host}:${port}/postgres?${query}`
  const admin = (text) => postgres.query(url('sslmode=disable'), text)

  async function outcome(address, env) {
    const database = new Database(address, 1, 600_000, { HOME: cwd, ...env })
    try {
      const text = 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()'
      return (await database.query(text))[0].ssl ? 'tls' : 'plain'
    } catch (error) {
      // The start would go on without the database.
      return error.code === 'DATABASE_UNAVAILABLE' ? `away: ${error.detail}` : 'refused'
    } finally {
      database.close()
    }
  }

  /** Each case is `[expected, url, variables]`. */
  async function check(t, cases) {
    const input = JSON.stringify(cases.map(([, address, env]) => [address, { HOME: cwd, ...env }]))
    const theirs = JSON.parse(execFileSync('python3', ['-c', askLibpq, postgres.libpq], { input }))
    for (const [at, [expected, address, env]] of cases.entries()) {
      const name = `${address} ${JSON.stringify(env ?? {})}`
      t.strictSame([await outcome(address, env), theirs[at]], [expected, expected], name)
    }
  }
  const modes = ['', 'disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full']
  const byMode = (outcomes, rest = '', user = undefined, host = undefined) =>
    outcomes.split(' ').map((it, at) => {
      const query = [modes[at] && `sslmode=${modes[at]}`, rest].filter(Boolean).join('&')
      return [it, url(query, user, host)]
    })

  t.test('connects as libpq does to a server with no TLS', async (t) => {
    const [closed] = await freePorts(1)
    await check(t, [
      ...byMode('plain plain plain plain refused refused refused'),
      ['refused', url(''), { PGSSLMODE: 'require' }],
      ['plain', url('sslmode=prefer'), { PGSSLMODE: 'require' }],
      ['refused', url('ssl=true')],
      ['refused', url('sslmode=required')],
      ['refused', url('sslmod=require')],
      ['plain', url('target_session_attrs=read-write', 'test', `127.0.0.1:${closed},127.0.0.1`)],
      [
        'plain',
        'postgres://',
        { PGHOST: '127.0.0.1', PGPORT: port, PGUSER: 'test', PGDATABASE: 'postgres' },
      ],
    ])
    const readOnly = 'options=-c%20default_transaction_read_only%3Don'
    t.match(await outcome(url(`${readOnly}&target_session_attrs=read-write`)), /^away.*read-only/)
  })

  t.test('connects as libpq does to a server with a certificate of its own', async (t) => {
    for (const name of ['server.crt', 'server.key', 'client.crt'])
      postgres.writeData(name, readFileSync(file(name)))
    const rules = [
      'hostnossl all secure,holder all reject',
      'hostssl all clear all reject',
      'hostssl all holder all cert',
      'host all scram all scram-sha-256',
      'host all sent all password',
      'host all all all trust',
    ]
    postgres.writeData('pg_hba.conf', rules.join('\n'))
    const users = ['secure', 'clear', 'holder', 'scram', 'sent']
    await admin(users.map((name) => `CREATE USER ${name} PASSWORD 'a+b@c'`).join(';'))
    for (const setting of ['ssl = on', "ssl_ca_file = 'client.crt'"])
      await admin(`ALTER SYSTEM SET ${setting}`)
    await admin('SELECT pg_reload_conf()')
    await until(async () => (await admin('SHOW ssl'))[0].ssl === 'on')

    const [own, other] = ['server', 'other'].map((it) => `sslrootcert=${file(`${it}.crt`)}`)
    const binding = 'channel_binding=require'
    await check(t, [
      ...byMode('tls plain plain tls tls refused refused'),
      ...byMode('tls plain plain tls tls tls tls', own),
      ...byMode('tls plain plain tls tls tls refused', own, 'test', 'localhost'),
      ...byMode('plain plain plain plain refused refused refused', other),
      ...byMode('tls refused tls tls tls', '', 'secure'),
      ...byMode('plain plain plain plain refused', '', 'clear'),
      ['refused', url('sslmode=require'), { HOME: file('home') }],
      ['tls', url(''), { PGSSLMODE: 'verify-full', PGSSLROOTCERT: file('server.crt') }],
      ['refused', url(`sslmode=verify-full&${own}&hostaddr=127.0.0.1`, 'test', 'other')],
      ['refused', url('sslmode=require', 'holder')],
      ['tls', url(`sslcert=${file('client.crt')}&sslkey=${file('client.key')}`, 'holder')],
      ['tls', url(binding, 'scram:a+b%40c')],
      ['tls', url('', 'sent'), { PGPASSWORD: 'a+b@c' }],
      ['refused', url('', 'scram:wrong')],
      ['refused', url(binding, 'sent:a+b%40c')],
      ['refused', url(`${binding}&sslmode=disable`, 'scram:a+b%40c')],
      ['refused', url(binding)],
    ])
    // libpq has this since version 16.
    t.equal(await outcome(url('sslrootcert=system')), 'refused')
    t.equal(await outcome(url('sslmode=no-verify&uselibpqcompat=true')), 'tls')
  })
}
