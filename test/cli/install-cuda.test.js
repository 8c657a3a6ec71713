// The runtime's real installer runs in a copy of the package, against a feed and a proxy on loopback.
import { generateKeyPairSync, sign, X509Certificate } from 'node:crypto'
import { once } from 'node:events'
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs'
import { createServer as createHttpServer } from 'node:http'
import { createServer as createHttpsServer } from 'node:https'
import { join } from 'node:path'
import { buffer } from 'node:stream/consumers'
import t from 'tap'
import { ZipFile } from 'yazl'
import { runCli } from '../support/cli.js'
import { projectRoot, tempFolder, writeFiles } from '../support/files.js'

const runtime = 'node_modules/onnxruntime-node'
const libraries = ['cuda', 'shared', 'tensorrt'].map((it) => `libonnxruntime_providers_${it}.so`)
/** Nothing listens there, so the feed can be reached only through the proxy. */
const feedUrl = 'https://localhost:1'

/** The installer speaks only HTTPS, and Node has no call that makes a certificate. */
function selfSignedCertificate() {
  const der = (tag, ...parts) => {
    const body = Buffer.concat(parts.map((part) => Buffer.from(part)))
    return Buffer.from([tag, ...(body.length < 128 ? [] : [0x81]), body.length, ...body])
  }
  const sequence = (...parts) => der(0x30, ...parts)
  const ed25519 = sequence(der(0x06, [43, 101, 112]))
  const name = sequence(der(0x31, sequence(der(0x06, [85, 4, 3]), der(0x0c, 'localhost'))))
  const validity = sequence(der(0x17, '200101000000Z'), der(0x17, '491231000000Z'))
  const { publicKey, privateKey } = generateKeyPairSync('ed25519')
  const subjectKey = publicKey.export({ type: 'spki', format: 'der' })
  const signed = sequence(der(0x02, [1]), ed25519, name, validity, name, subjectKey)
  const whole = sequence(signed, ed25519, der(0x03, [0], sign(null, signed, privateKey)))
  return {
    cert: new X509Certificate(whole).toString(),
    key: privateKey.export({ type: 'pkcs8', format: 'pem' }),
  }
}

const credentials = selfSignedCertificate()

/** A copy of the package whose runtime has only its installer, and that installer our feed. */
function copyPackage(t, { arch = 'x64' } = {}) {
  const home = tempFolder(t, {
    'feed.pem': credentials.cert,
    'platform.cjs': `Object.defineProperties(process, {
      platform: { value: 'linux' }, arch: { value: '${arch}' } })`,
  })
  for (const path of [
    'package.json',
    'dist/server',
    `${runtime}/package.json`,
    `${runtime}/script`,
  ]) {
    cpSync(join(projectRoot, path), join(home, path), { recursive: true })
  }
  for (const name of ['commander', 'adm-zip', 'global-agent', 'fastest-levenshtein']) {
    symlinkSync(
      join(projectRoot, 'node_modules', name),
      join(home, 'node_modules', name),
      'junction',
    )
  }
  const metadata = `${runtime}/script/install-metadata.js`
  const feeds = readFileSync(join(home, metadata), 'utf8')
  writeFiles(home, { [metadata]: feeds.replaceAll(/https:\/\/[^']+/g, `${feedUrl}/feed`) })
  const binaries = join(home, runtime, 'bin/napi-v6/linux/x64')
  mkdirSync(binaries, { recursive: true })

  const temporary = tempFolder(t)
  const listFiles = () =>
    [home, temporary].flatMap((it) => readdirSync(it, { recursive: true })).sort()
  const installCuda = (env) =>
    runCli(['install-cuda'], {
      command: [process.execPath, join(home, 'dist/server/cli/main.js')],
      env: {
        ...Object.fromEntries(
          Object.keys(process.env)
            .filter((it) => /_proxy$/i.test(it))
            .map((it) => [it]),
        ),
        NODE_OPTIONS: `--require ${JSON.stringify(join(home, 'platform.cjs'))}`,
        NODE_EXTRA_CA_CERTS: join(home, 'feed.pem'),
        TMPDIR: temporary,
        ...env,
      },
    })
  return { binaries, listFiles, installCuda }
}

/** Resolves with the proxy's HOST:PORT. It hands each tunnel to `feed`, or rejects if there is none. */
async function startProxy(t, feed) {
  const proxy = createHttpServer().on('connect', (_, socket) => {
    socket.on('error', () => {})
    if (feed === undefined) return socket.end('HTTP/1.1 403 Forbidden\r\n\r\n')
    socket.write('HTTP/1.1 200 OK\r\n\r\n')
    feed.emit('connection', socket)
  })
  t.teardown(() => proxy.close())
  await once(proxy.listen(0, '127.0.0.1'), 'listening')
  return `127.0.0.1:${proxy.address().port}`
}

/** A NuGet feed with one package, which holds `names`. Each file's content is its name. */
async function createFeed(names, send = (response, bytes) => response.end(bytes)) {
  const zip = new ZipFile()
  for (const name of names) zip.addBuffer(Buffer.from(name), `runtimes/linux-x64/native/${name}`)
  zip.end()
  const bytes = await buffer(zip.outputStream)
  const { version } = JSON.parse(readFileSync(join(projectRoot, runtime, 'package.json'), 'utf8'))
  const index = { resources: [{ '@type': 'PackageBaseAddress/3.0.0', '@id': `${feedUrl}/` }] }
  return createHttpsServer(credentials, ({ url }, response) => {
    if (url.endsWith('.nupkg')) return send(response, bytes)
    response.setHeader('content-type', 'application/json')
    response.end(JSON.stringify(url === '/feed' ? index : { versions: [version] }))
  })
}

t.test('it installs through a proxy, once', async (t) => {
  const { binaries, installCuda } = copyPackage(t)
  const proxy = await startProxy(t, await createFeed(libraries))
  const underNpx = { npm_config_local_prefix: '/app', npm_package_json: '/app/package.json' }
  const first = await installCuda({
    ...underNpx,
    https_proxy: proxy,
    ONNXRUNTIME_NODE_INSTALL: 'skip',
  })
  t.match(first, { code: 0, stdout: /is now in .*ortserve doctor/ })
  t.strictSame(
    readdirSync(binaries).map((name) => readFileSync(join(binaries, name), 'utf8')),
    libraries,
  )
  t.strictSame(readdirSync(join(binaries, '../../..')), ['napi-v6'], 'no staging folder is left')
  t.match(await installCuda(), { code: 0, stdout: /^The CUDA provider is already in/ })
})

const cutShort = (response, bytes) =>
  response.write(bytes.subarray(0, 50), () => response.destroy())
const failures = [
  ['a proxy that refuses', undefined, /403 Forbidden/],
  ['a download that is cut short', await createFeed(libraries, cutShort), /ended early|aborted/],
  ['a package that lacks its last file', await createFeed(libraries.slice(0, 2)), /tensorrt/],
]
for (const [name, feed, cause] of failures) {
  t.test(`${name} gives one message, and leaves nothing`, async (t) => {
    const { listFiles, installCuda } = copyPackage(t)
    const before = listFiles()
    const { code, stderr } = await installCuda({
      HTTPS_PROXY: `http://${await startProxy(t, feed)}`,
    })
    t.equal(code, 1)
    t.match(stderr, /^error: Cannot download the CUDA provider: .*Nothing was installed.*\n$/)
    t.match(stderr, cause)
    t.strictSame(listFiles(), before)
  })
}

t.test('NO_PROXY is obeyed', async (t) => {
  const proxy = await startProxy(t, await createFeed(libraries))
  const result = await copyPackage(t).installCuda({ HTTPS_PROXY: proxy, NO_PROXY: 'localhost' })
  t.match(result, { code: 1, stderr: /^error: .*ECONNREFUSED.*\n$/ })
})

t.test('another platform is told so', async (t) => {
  const result = await copyPackage(t, { arch: 'arm64' }).installCuda()
  t.match(result, { code: 1, stderr: /^error: .*linux\/x64 only, and this is linux\/arm64.*\n$/ })
})
