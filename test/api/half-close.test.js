import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { request } from 'node:http'
import { connect } from 'node:net'
import { join } from 'node:path'
import { connect as connectSecurely } from 'node:tls'
import t from 'tap'
import { anyPorts, serve } from '../support/cli.js'
import { openApi, until, untilQueued } from '../support/control.js'
import { modelFolder, tempFolder } from '../support/files.js'
import { someOf } from '../support/search.js'
import { postHead } from '../support/sockets.js'

/** Each request waits for a file with its body's name. */
const gate = `
  import { existsSync } from 'node:fs'
  import { setTimeout as delay } from 'node:timers/promises'
  const gate = async (word) => { while (!existsSync(word)) await delay(5) }`
const files = {
  ...modelFolder('echo', {
    handler: `${gate}
      export default {
        async handle(requests, { logger }) {
          for (const { body } of requests) logger.info('started ' + body)
          for (const { body } of requests) await gate(String(body))
          return requests.map(({ body }) => String(body))
        },
      }`,
  }),
  ...modelFolder('stream', {
    handler: `${gate}
      async function* chunks(word) {
        yield 'first'
        await gate(word)
        if (word === 'snap') throw new Error('snapped')
        yield 'second'
      }
      export default { handle: ([{ body }]) => [chunks(String(body))] }`,
  }),
  'flow/workflow.yaml': 'models:\n  a: {model: echo}\ndag:\n  a: [after]\n',
  'flow/handler.mjs': 'export const after = () => "flowed"',
}

const post = (path, body) => postHead(path, body.length, 'content-type: text/plain') + body
const predict = (word) => post('/predictions/echo', word)
const statuses = (text) => text.match(/HTTP\/1.1 \d+/g).map((it) => Number(it.slice(-3)))
const isResponse = (word) => new RegExp(`^HTTP/1.1 200 OK\r\n([^\r]+\r\n)+\r\n${word}$`)

async function start(transport) {
  const cwd = tempFolder(t, files)
  const path = join(cwd, 'api.sock')
  const address = { tcp: 'http://127.0.0.1:0', tls: 'https://127.0.0.1:0', unix: `unix:${path}` }
  const ports = [...anyPorts, '--set', `inference_address=${address[transport]}`]
  const args = ['echo', 'stream', ...openApi, '--workflow-store', '.']
  const server = await serve(t, args, { cwd, ports })
  const dial = (url = server.inference) => {
    if (url.startsWith('unix:')) return connect(path)
    const options = { host: '127.0.0.1', port: new URL(url).port, rejectUnauthorized: false }
    return url.startsWith('https:') ? connectSecurely(options) : connect(options)
  }
  /** `answer` resolves with all that came, once the server has closed. It rejects on a reset. */
  const send = (text, url) => {
    const socket = dial(url).setEncoding('latin1')
    const line = { socket, text: '', answer: once(socket, 'close').then(() => line.text) }
    socket.on('data', (more) => {
      line.text += more
    })
    socket.write(text)
    return line
  }
  const halfClose = (text, url) => {
    const line = send(text, url)
    line.socket.end()
    return line
  }
  const open = (...words) => {
    for (const word of words) writeFileSync(join(cwd, word), '')
  }
  return { server, dial, send, halfClose, open }
}

const transports = someOf(['tcp', 'tls', 'unix'])
const all = await Promise.all(transports.map(start))

for (const [index, { server, dial, send, halfClose, open }] of all.entries()) {
  t.test(`over ${transports[index]}`, async (t) => {
    open('quick')
    t.match(await halfClose(predict('quick')).answer, isResponse('quick'), 'a quick response')

    const slow = halfClose(predict('slow').replace('HTTP/1.1', 'HTTP/1.0'))
    await until(() => slow.text.startsWith('HT'))
    open('slow')
    t.match(await slow.answer, isResponse('slow'), 'one that was probed for, in HTTP/1.0')

    const piped = halfClose(predict('one') + predict('two') + post('/nowhere', ''))
    await until(() => piped.text !== '')
    open('one', 'two')
    t.match(await piped.answer, /^HTTP\/1.1 200 .*oneHTTP\/1.1 200 .*twoHTTP\/1.1 404 /s)

    const cutShort = predict('never').slice(0, -1)
    t.strictSame(statuses(await halfClose(cutShort).answer), [400], 'an upload that is cut short')
    t.strictSame(statuses(await halfClose(predict('quick') + cutShort).answer), [200, 400])
    t.equal(await halfClose('').answer, '', 'a connection with no request is closed')

    const socket = dial()
    const streaming = request('http://localhost/predictions/stream', {
      method: 'POST',
      createConnection: () => socket,
    }).end('go')
    const [response] = await once(streaming, 'response')
    await once(response, 'readable')
    const { bytesRead } = socket.end()
    await until(() => socket.bytesRead > bytesRead)
    open('go')
    t.equal((await response.toArray()).join(''), 'firstsecond', "a stream, read by Node's client")

    const busy = send(predict('busy'))
    await server.logged(/^started busy/)
    const [gone, goneLater] = [send(predict('gone')), halfClose(predict('gone later'))]
    await untilQueued(server, 'echo', 2)
    gone.socket.destroy()
    await untilQueued(server, 'echo', 1)
    await until(() => goneLater.text !== '')
    goneLater.socket.destroy()
    await untilQueued(server, 'echo', 0)
    open('busy')
    busy.socket.end()
    t.match(await busy.answer, isResponse('busy'))
    t.notOk(
      server.logs.some(({ msg }) => /started (gone|neve)/.test(msg)),
      'what was queued for those who have gone never starts',
    )
  })
}

const [{ server, halfClose, open }] = all

t.test('management calls, metrics and workflows are answered too', async (t) => {
  const registered = halfClose(post('/workflows?url=flow', ''), server.management)
  t.strictSame(statuses(await registered.answer), [200])
  t.match(await halfClose(post('/wfpredict/flow', 'quick')).answer, isResponse('flowed'))
  const scrape = halfClose('GET /metrics HTTP/1.0\r\n\r\n', server.metrics)
  t.match(await scrape.answer, /^HTTP\/1.1 200 .*ortserve_queue_depth/s)
})

t.test('a stream that is broken off does not end in what looks like a last chunk', async (t) => {
  const line = halfClose(post('/predictions/stream', 'snap'))
  await until(() => line.text.includes('first\r\n0'))
  open('snap')
  t.match(await line.answer, /first\r\n0+1$/)
})
