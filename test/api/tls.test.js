import { exec, execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { copyFileSync, readFileSync } from 'node:fs'
import { connect } from 'node:net'
import { join } from 'node:path'
import { promisify } from 'node:util'
import t from 'tap'
import { Agent, request } from 'undici'
import { loadCertificate } from '../../dist/src/api/access/certificate.js'
import { anyPorts, call, runCli, serve, set, startError } from '../support/cli.js'
import { FakeClock } from '../support/clock.js'
import { until } from '../support/control.js'
import { tempFolder, writeFiles } from '../support/files.js'
import { affine } from '../support/graphs.js'

const cwd = tempFolder(t, { 'a.onnx': affine() })
const openssl = (line) => execFileSync('openssl', line.split(' '), { cwd, stdio: 'pipe' })
const read = (name) => readFileSync(join(cwd, name), 'utf8')
for (const name of ['one', 'two']) {
  openssl(
    `req -x509 -newkey rsa:2048 -nodes -subj /CN=${name} -addext subjectAltName=IP:127.0.0.1 -keyout ${name}.key -out ${name}.pem`,
  )
}
openssl('pkcs12 -export -inkey two.key -in two.pem -passout pass:hunter2 -out two.p12')

const withHttps = (...settings) => [
  ...anyPorts,
  ...set('inference_address=https://127.0.0.1:0', ...settings),
]

/** Calls the model, trusting only this certificate. */
async function predict({ inference }, trusted) {
  const dispatcher = new Agent({ connect: { ca: read(trusted) } })
  const body = '{"inputs": [[1, 2, 3, 4]]}'
  const response = await request(`${inference}/predictions/a`, { method: 'POST', body, dispatcher })
  return response.body.json().finally(() => dispatcher.close())
}
const right = { outputs: { y: [[3, 5, 7, 9]] } }

t.test('a PEM pair serves https, and is replaced without a restart', async (t) => {
  const asNotepadSaves = (name) => `\ufeff${read(name).replaceAll('\n', '\r\n')}`
  writeFiles(cwd, { 'live.key': asNotepadSaves('one.key'), 'live.pem': asNotepadSaves('one.pem') })
  const ports = withHttps('private_key_file=live.key', 'certificate_file=live.pem')
  const server = await serve(t, ['a.onnx'], { cwd, ports })
  t.strictSame(await predict(server, 'one.pem'), right)
  await t.rejects(call(`${server.inference.replace('https', 'http')}/ping`))
  t.equal((await server.manage('GET', '/models')).status, 200, 'each port has its own scheme')

  copyFileSync(join(cwd, 'two.key'), join(cwd, 'live.key'))
  await server.logged(/The earlier certificate stays in use/)
  t.strictSame(await predict(server, 'one.pem'), right)
  copyFileSync(join(cwd, 'two.pem'), join(cwd, 'live.pem'))
  await server.logged(/certificate has changed/)
  t.strictSame(await predict(server, 'two.pem'), right)

  const silent = connect(new URL(server.inference).port, '127.0.0.1').on('error', () => {})
  await once(silent, 'connect')
  t.match(await server.stop(), { code: 0, stderr: /^$/ }, 'a handshake does not hold up the exit')
})

t.test('each period with a damaged certificate is logged once', async (t) => {
  const [clock, errors] = [new FakeClock(), []]
  const settings = {
    private_key_file: join(cwd, 'one.key'),
    certificate_file: join(cwd, 'own.pem'),
  }
  copyFileSync(join(cwd, 'one.pem'), settings.certificate_file)
  const certificate = await loadCertificate(settings, clock, { error: (it) => errors.push(it) })
  t.teardown(certificate.follow(t.fail))
  for (const name of ['two.pem', 'two.pem', 'one.pem', 'two.pem']) {
    copyFileSync(join(cwd, name), settings.certificate_file)
    await clock.advance(2000)
    await until(() => clock.pendingTimers === 1)
  }
  t.equal(errors.length, 2)
})

t.test('a keystore outranks the pair, and its password is never printed', async (t) => {
  const settings = ['keystore=two.p12', 'keystore_pass=hunter2', 'private_key_file=one.key']
  const server = await serve(t, ['a.onnx'], { cwd, ports: withHttps(...settings) })
  t.strictSame(await predict(server, 'two.pem'), right)
  const outputs = [
    await server.stop(),
    await runCli(['config', ...withHttps(...settings)], { cwd }),
  ]
  for (const { stdout } of outputs) t.notMatch(stdout, /hunter2/)
})

t.test('with no files the certificate is self-signed, and the printed call works', async (t) => {
  const server = await serve(t, ['a.onnx'], { cwd, ports: withHttps() })
  t.equal((await server.logged(/self-signed/)).level, 'warn')
  const { msg } = await server.logged(/^Try it: /)
  t.match((await promisify(exec)(msg.replace('Try it: ', ''))).stdout, /outputs/)
})

t.test('files that do not work stop the start, with the fix', async (t) => {
  writeFiles(cwd, { 'old.jks': Buffer.from('feedfeed00000002', 'hex') })
  const [key, otherPem] = [join(cwd, 'one.key'), join(cwd, 'two.pem')]
  for (const [settings, message] of [
    [{ private_key_file: key, certificate_file: otherPem }, /mismatch.*belongs to it/],
    [{ private_key_file: 'none', certificate_file: otherPem }, /Cannot read the private_key_file/],
    [{ keystore: join(cwd, 'two.p12') }, /keystore_pass is wrong/],
    [
      { keystore: join(cwd, 'old.jks'), keystore_type: 'JKS' },
      /Java's own format.*keytool -importkeystore/,
    ],
  ]) {
    t.match(await startError({ inference_address: 'https://127.0.0.1:0', ...settings }), message)
  }
  t.match(await runCli(['serve', 'a.onnx', ...withHttps('private_key_file=one.key')], { cwd }), {
    code: 1,
    stderr: /certificate_file is not set/,
  })
})
