// Runs Python references and clients, in virtual environments that are made once and kept in the user's cache.
import { execFile } from 'node:child_process'
import { createHash } from 'node:crypto'
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { projectRoot, tempFolder } from '../../support/files.js'

const references = join(projectRoot, 'test/interop/reference')
const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'ortserve-interop')

export const referenceEnvironment = {
  HF_HUB_DISABLE_TELEMETRY: '1',
  ORT_DISABLE_TELEMETRY: '1',
  // Containers often set it, and then every process compiles PyTorch's source again.
  PYTHONDONTWRITEBYTECODE: '',
}

function run(program, args) {
  const env = { ...process.env, ...referenceEnvironment }
  return promisify(execFile)(program, args, { env, maxBuffer: 2 ** 26 })
}

export function referencePython() {
  return pythonWith(join(references, 'requirements.txt'))
}

/** The path of an interpreter that has the packages which the file `requirements` pins. */
export async function pythonWith(requirements) {
  const hash = createHash('sha256').update(readFileSync(requirements)).digest('hex')
  const link = join(cache, `python-${hash.slice(0, 16)}`)
  const python = join(link, 'bin/python')
  if (existsSync(python)) return python

  // The link appears only once the install is whole, so test files may race for it.
  mkdirSync(cache, { recursive: true })
  const folder = mkdtempSync(`${link}-`)
  try {
    const fresh = join(folder, 'bin/python')
    await run('python3', ['-m', 'venv', folder])
    await run(fresh, ['-m', 'pip', 'install', '--quiet', 'uv'])
    await run(fresh, ['-m', 'uv', 'pip', 'install', '--python', fresh, '-r', requirements])
    if (!existsSync(python)) rmSync(link, { force: true })
    symlinkSync(folder, link)
  } catch (error) {
    rmSync(folder, { recursive: true, force: true })
    if (!existsSync(python)) throw error
  }
  return python
}

/** Runs `reference/SCRIPT FOLDER` on a new folder, and reads the `expected.json` that it leaves. */
export async function runReference(t, script) {
  const folder = tempFolder(t)
  await run(await referencePython(), [join(references, script), folder])
  return { folder, expected: JSON.parse(readFileSync(join(folder, 'expected.json'), 'utf8')) }
}
