// The models that every kind of worker is tested with, as arguments for `modelFolder`.
import { gatedHandler } from '../../support/control.js'
import { affine, division, fatalDivision, spin } from '../../support/graphs.js'

const inJavaScript = {
  quick: { onnx: affine() },
  spinning: {
    onnx: spin(),
    short: { inputs: { turns: 1 } },
    endless: { inputs: { turns: 1e12 } },
  },
  crashing: { onnx: division(), fatal: fatalDivision, harmless: { inputs: { a: [6], b: [3] } } },
  moody: {
    handler: `import { existsSync } from 'node:fs'
  export default {
    initialize({ modelDir }) { if (existsSync(modelDir + '/cursed')) throw new Error('cursed') },
    async handle([{ body }]) {
      if (body === 'exit') process.exit(3)
      if (body === 'throw') await new Promise(() => setImmediate(() => { throw new Error('stray') }))
      if (body === 'throw later') setTimeout(() => Promise.reject(new Error('stray')))
      if (body === 'unspeakable') throw { get statusCode() { throw new Error('not even that') } }
      while (body === 'loop');
      return ['fine']
    },
  }`,
    faults: [
      ['exit', /exited with code 3/],
      ['throw', /^It threw outside a request. The server's log has the cause.$/],
      ['unspeakable', /^It failed. The server's log has the cause.$/],
      ['loop', /responseTimeout/],
    ],
    lateFault: /It threw outside a request: stray/,
  },
  exhausting: {
    handler: `export default { handle([{ body }]) {
    for (const hoard = []; body === 'hoard'; ) hoard.push(Array(1e5).fill(hoard.length + 0.5))
    return ['fine']
  } }`,
  },
  hoarding: {
    handler: `export default { handle([{ body }]) {
    for (const hoard = []; body === 'hoard'; ) if (hoard.length < 200) hoard.push(Buffer.alloc(2 ** 22, 1))
    return ['fine']
  } }`,
  },
  doomed: {
    handler: `import { existsSync } from 'node:fs'
    export default {
      initialize: () => void setInterval(() => existsSync('doom') && process.exit(1), 300),
      handle: () => ['fine'],
    }`,
  },
  gated: { handler: gatedHandler },
  parent: {
    onnx: spin(),
    handler: `import { spawn } from 'node:child_process'
    export default { async handle([{ body }], { session, logger }) {
      logger.info('child ' + spawn('sleep', ['600']).pid)
      if (body === 'native') await session.run({ turns: { type: 'int64', data: [1e12], dims: [] } })
      while (body === 'loop');
      return ['fine']
    } }`,
  },
  variables: { onnx: affine(), handler: 'export default { handle: () => [{ ...process.env }] }' },
  printing: { handler: `export default { handle: () => [process.stdout.write('printed\\n')] }` },
  forging: {
    handler: `import { writeSync } from 'node:fs'
    export default { handle() {
      writeSync(1, '{"level":"error","msg":"forged"}\\n')
      writeSync(2, 'a warning\\n')
      return [process.send ? 'it can send' : 'fine']
    } }`,
  },
}

const pythonHandle = (body) => ({
  python: `import ctypes, logging, os, subprocess, sys, threading, time\ndef handle(data, context):\n  body = data and data[0]['body']\n${body.replace(/^ {4}/gm, '')}`,
})

const inPython = {
  quick: pythonHandle('      return data'),
  spinning: {
    ...pythonHandle(`
      # A native call that holds the interpreter's lock.
      if data: ctypes.PyDLL(None).usleep(body['us']) if 'us' in body else ctypes.PyDLL(None).pause()
      return [{'outputs': {'y': 0}}]`),
    short: { us: 1 },
    endless: {},
  },
  crashing: {
    ...pythonHandle(`
      if body == 'fatal': os.kill(os.getpid(), 8)
      return [{'outputs': {'y': [2]}}]`),
    fatal: 'fatal',
    harmless: 'harmless',
  },
  moody: {
    ...pythonHandle(`
      if not data and os.path.exists('cursed'): raise Exception('cursed')
      if body == 'exit': sys.exit(3)
      if body == 'abort': os.abort()
      if body == 'interrupt': raise KeyboardInterrupt
      if body == 'throw later': threading.Timer(0.05, os._exit, [4]).start()
      while body == 'loop': pass
      return ['fine']`),
    faults: [
      ['exit', /exited with code 3/],
      ['abort', /SIGABRT/],
      ['interrupt', /exited with code 1/],
      ['loop', /responseTimeout/],
    ],
    lateFault: /It exited with code 4/,
  },
  exhausting: pythonHandle(`
      if body == 'hoard': raise MemoryError('out of memory')
      return ['fine']`),
  hoarding: pythonHandle(`
      if body == 'hoard': hoard = b'x' * 2**29; ctypes.PyDLL(None).pause()
      return ['fine']`),
  doomed: pythonHandle(`
      def watch():
        while time.sleep(0.3) or not os.path.exists('../doom'): pass
        os._exit(1)
      if not data: threading.Thread(target=watch).start()
      return ['fine']`),
  gated: pythonHandle(`
      if data: logging.info('started %s', body)
      while data and not os.path.exists('open'): time.sleep(0.005)
      return [body]`),
  parent: pythonHandle(`
      if data: logging.info('child %d', subprocess.Popen(['sleep', '600']).pid)
      if body == 'native': ctypes.PyDLL(None).pause()
      while body == 'loop': pass
      return ['fine']`),
  variables: pythonHandle('      return [dict(os.environ)]'),
  printing: pythonHandle(`      return [data and print('printed')]`),
  forging: pythonHandle(`
      os.write(1, b'{"level":"error","msg":"forged"}\\n')
      os.write(2, b'a warning\\n')
      return ['fine']`),
}

export const models = { ...inJavaScript }

export function useModelsInPython() {
  Object.assign(models, inPython)
}
