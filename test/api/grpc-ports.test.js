import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { copyFileSync, readFileSync } from 'node:fs'
import { connect as connectHttp2 } from 'node:http2'
import { createRequire } from 'node:module'
import { createServer } from 'node:net'
import { join } from 'node:path'
import { connect } from 'node:tls'
import t from 'tap'
import { startServer } from '../../dist/server/index.js'
import { anyPorts, serve, set } from '../support/cli.js'
import { tempFolder } from '../support/files.js'
import { openSocket } from '../support/sockets.js'

const inProcess = {
  inference_address: 'http://127.0.0.1:0',
  management_address: 'http://127.0.0.1:0',
  enable_metrics_api: false,
  disable_token_authorization: true,
  log_level: 'error',
}

/** Resolves with the port. If another program has it already, it is just as taken. */
async function occupy(t, port) {
  const holder = createServer().listen(port, '127.0.0.1')
  t.teardown(() => holder.close())
  await once(holder, 'listening').catch(() => {})
  return holder.address()?.port
}

// It comes first, since the tests' client loads the library too.
t.test('the library is loaded at the first connection, and a silent one is closed', async (t) => {
  const { cache, resolve } = createRequire(import.meta.url)
  const ports = { grpc_inference_port: 0, grpc_management_port: 0 }
  const settings = { ...inProcess, ...ports, client_idle_timeout: 0.1 }
  const server = await startServer({ settings })
  t.teardown(() => server.close())
  t.match(server.grpcManagement, /^127\.0\.0\.1:\d+$/)
  t.notOk(resolve('@grpc/grpc-js') in cache)
  const { closed } = await openSocket(t, `http://${server.grpcInference}`)
  await closed
  t.ok(resolve('@grpc/grpc-js') in cache)
})

t.test('a port that was set must be free, unless gRPC is off', async (t) => {
  const port = await occupy(t, 0)
  const settings = { ...inProcess, grpc_inference_port: 0, grpc_management_port: port }
  await t.rejects(startServer({ settings }), {
    message: `Cannot listen on 127.0.0.1:${port} for gRPC management`,
    detail: /Another program .* grpc_management_port=PORT/,
  })
  const server = await startServer({ settings: { ...settings, enable_grpc_api: false } })
  t.strictSame([server.grpcInference, server.grpcManagement], [undefined, undefined])
  await server.close()
})

t.test('the two APIs can share a port', async (t) => {
  const { grpcClient } = await import('../support/grpc-client.js')
  const probe = createServer().listen(0, '127.0.0.1')
  await once(probe, 'listening')
  const { port } = probe.address()
  await once(probe.close(), 'close')
  const ports = { grpc_inference_port: port, grpc_management_port: port }
  const server = await startServer({ settings: { ...inProcess, ...ports } })
  t.teardown(() => server.close())
  const client = grpcClient(t, server)
  t.strictSame([(await client.Ping()).code, (await client.ListModels()).code], ['OK', 'OK'])
})

t.test('with tokens, TLS and an age limit, and with a default port taken', async (t) => {
  const { grpcClient, methodsOf, requestFor } = await import('../support/grpc-client.js')
  const cwd = tempFolder(t)
  const read = (name) => readFileSync(join(cwd, name))
  const use = (name) => {
    const line = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=${name} -addext subjectAltName=DNS:localhost -keyout new.key -out ${name}.pem`
    execFileSync('openssl', line.split(' '), { cwd, stdio: 'pipe' })
    copyFileSync(join(cwd, 'new.key'), join(cwd, 'live.key'))
    copyFileSync(join(cwd, `${name}.pem`), join(cwd, 'live.pem'))
    return { ca: read(`${name}.pem`) }
  }
  const first = use('first')
  await occupy(t, 7070)
  const tls = set('enable_grpc_ssl=true', 'private_key_file=live.key', 'certificate_file=live.pem')
  const httpPorts = set(...anyPorts.filter((it) => it.includes('http')))
  const [server, aging] = await Promise.all([
    serve(t, ['--model-store', '.', ...tls], { cwd }),
    serve(t, ['--model-store', '.', '--disable-token-auth'], {
      ports: [
        ...httpPorts,
        ...set('grpc_management_port=0', 'grpc_management_max_connection_age_ms=50'),
      ],
    }),
  ])

  await t.test('a default port that is taken is done without', async (t) => {
    t.equal(aging.grpcInference, undefined)
    t.match(await aging.logged(/7070/), {
      level: 'warn',
      msg: /gRPC inference, so that API is off/,
    })
  })

  await t.test('a connection that is too old is told to go', async (t) => {
    const session = connectHttp2(`http://${aging.grpcManagement}`)
    t.teardown(() => session.destroy())
    t.equal(String((await once(session, 'goaway'))[2]), 'max_age')
  })

  await t.test('each method but Ping needs the key of its API', async (t) => {
    const client = grpcClient(t, server, first)
    const keys = JSON.parse(read('key_file.json'))
    const bearer = (name) => ({ metadata: { authorization: `Bearer ${keys[name].key}` } })
    const admitted = []
    for (const api of ['inference', 'management']) {
      const wrong = Object.keys(keys).filter((name) => name !== api)
      for (const method of methodsOf(api)) {
        for (const init of [{}, ...wrong.map(bearer)]) {
          const { code, details } = await client[method]([], init)
          const isRejected = code === 'PERMISSION_DENIED' && /^Token Auth.*correctly$/.test(details)
          if (!isRejected) admitted.push(method)
        }
      }
    }
    t.strictSame(admitted, ['Ping', 'Ping', 'Ping'])
    t.match(await client.Predictions(requestFor('a', ''), bearer('inference')), {
      details: 'Model not found',
    })
    t.equal((await client.ListModels({}, bearer('management'))).code, 'OK')
    for (const method of ['RegisterModel', 'UnregisterModel']) {
      t.match(await client[method]({}, bearer('management')), {
        code: 'PERMISSION_DENIED',
        details: 'Model API disabled\norg.pytorch.serve.archive.model.ModelException',
        trailers: { 'ortserve-detail': '--enable-model-api' },
      })
    }
  })

  await t.test('plain text is rejected, and a new certificate is taken up', async (t) => {
    t.equal((await grpcClient(t, server).Ping()).code, 'UNAVAILABLE')
    const second = use('second')
    await server.logged(/certificate has changed/)
    t.equal((await grpcClient(t, server, second).Ping()).code, 'OK')
    const [host, port] = server.grpcInference.split(':')
    const noProtocol = connect({ host, port, servername: 'localhost', ...second })
    await once(noProtocol.on('error', () => {}).resume(), 'secureConnect')
    t.match(await server.stop(), { code: 0, stderr: /^$/ })
  })
})
