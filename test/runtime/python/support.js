import { execFileSync } from 'node:child_process'
import { request } from 'node:http'
import { join } from 'node:path'
import { zipOf } from '../../support/archives.js'
import { serve } from '../../support/cli.js'
import { openApi } from '../../support/control.js'
import { modelFolder, tempFolder, writeFiles } from '../../support/files.js'

/** An interpreter with no packages at all, whatever the machine's own has. */
export function barePython(t) {
  const folder = tempFolder(t)
  execFileSync('python3', ['-m', 'venv', '--without-pip', folder])
  return join(folder, 'bin/python')
}

/** One server for a test file. `add` writes a model, registers it, and gives the call's response. */
export async function servePython(t, settings = {}, options = {}) {
  const all = Object.entries({ python: barePython(t), ...settings })
  const server = await serve(
    t,
    [...openApi, ...all.flatMap((it) => ['--set', it.join('=')])],
    options,
  )
  server.add = (name, model, query = '') => {
    writeFiles(server.cwd, modelFolder(name, typeof model === 'string' ? { python: model } : model))
    return server.manage('POST', `/models?url=${name}&initial_workers=1${query}`)
  }
  return server
}

/** A call that keeps the spelling of headers both ways, and the reason phrase. */
export function rawCall(url, { headers, body } = {}, onChunk = () => {}) {
  return new Promise((resolve, reject) => {
    request(url, { method: 'POST', headers }, (response) => {
      let text = ''
      response.setEncoding('utf8').on('data', (chunk) => {
        text += chunk
        onChunk(chunk)
      })
      const { statusCode: status, statusMessage: phrase, headers, rawHeaders } = response
      response.on('error', () => {})
      response.on('close', () =>
        resolve({ status, phrase, headers, rawHeaders, text, isWhole: response.complete }),
      )
    })
      .on('error', reject)
      .end(body)
  })
}

/** A handler that shows the type and the value of each input. */
export const showInputs = `
  def show(value):
      if isinstance(value, dict): return {name: show(each) for name, each in value.items()}
      if isinstance(value, list): return [show(each) for each in value]
      return f'{type(value).__name__} {value.decode("latin-1")}' if isinstance(value, (bytes, bytearray)) else value

  def handle(data, context):
      return data and [show(row) for row in data]`

const info = 'tiny-1.0.dist-info'
const wheel = zipOf({
  'tiny.py': 'word = "installed"',
  [`${info}/METADATA`]: 'Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n',
  [`${info}/WHEEL`]: 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n',
  [`${info}/RECORD`]: '',
})

/** A model that by default needs the wheel beside it. It says whether that went into its interpreter's prefix. */
export function withRequirements(
  name,
  { requirements = '--no-index\n./tiny-1.0-py3-none-any.whl', yaml } = {},
) {
  const python = `import sys, tiny\ndef handle(data, context): return [[tiny.word, tiny.__file__.startswith(sys.prefix)]]`
  const files = modelFolder(name, {
    python,
    yaml,
    files: { 'r.txt': requirements, 'tiny-1.0-py3-none-any.whl': wheel },
  })
  files[`${name}/MAR-INF/MANIFEST.json`].model.requirementsFile = 'r.txt'
  return files
}
