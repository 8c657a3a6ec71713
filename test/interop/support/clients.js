// Runs the scripts in `clients/`, which call a server with other people's clients.
import { join } from 'node:path'
import { projectRoot } from '../../support/files.js'
import { run } from './programs.js'
import { pythonWith, referenceEnvironment } from './python.js'

export const clients = join(projectRoot, 'test/interop/clients')

/** A client must call nothing but the server, with nothing but what the test gives it. */
export const clientEnvironment = {
  ...referenceEnvironment,
  AWS_EC2_METADATA_DISABLED: 'true',
  AWS_CONFIG_FILE: '/dev/null',
  AWS_SHARED_CREDENTIALS_FILE: '/dev/null',
  AWS_PROFILE: undefined,
  no_proxy: '127.0.0.1',
}

export const keys = { inference: 'i'.repeat(32), management: 'm'.repeat(32) }
export const keyFlags = Object.entries(keys).flatMap(([api, key]) => [
  '--set',
  `${api}_keys=${key}`,
])
export const withInferenceKey = { headers: { authorization: `Bearer ${keys.inference}` } }

export function clientPython() {
  return pythonWith(join(clients, 'requirements.txt'))
}

/** Runs `clients/SCRIPT ARGUMENT`, and parses the JSON that it prints. */
export async function runClient(script, argument, python) {
  const args = [join(clients, script), argument]
  return JSON.parse(
    (await run(python ?? (await clientPython()), args, { env: clientEnvironment })).stdout,
  )
}

/** Makes an assertion of each check in a script that uses `checks.py`. */
export async function runChecks(t, script, settings, python) {
  const outcomes = await runClient(script, JSON.stringify(settings), python)
  t.ok(outcomes.length > 0, `${script} has checks`)
  for (const { name, failure } of outcomes) t.ok(failure === null, name, { failure })
}

/** With today's `huggingface_hub`, LangChain and LlamaIndex, and with the last `huggingface_hub` 0. */
export function hubClientPythons() {
  return Promise.all(
    ['hugging-face.txt', 'hugging-face-0.txt'].map((it) => pythonWith(join(clients, it))),
  )
}

export function schemathesisPython() {
  return pythonWith(join(projectRoot, 'test/interop/clients/schemathesis.txt'))
}
