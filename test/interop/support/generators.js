// Real generators as Optimum exports them, and what Python's transformers generates with each.
import { createHash } from 'node:crypto'
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from 'node:fs'
import { homedir, tmpdir } from 'node:os'
import { join } from 'node:path'
import { projectRoot, writeFiles } from '../../support/files.js'
import { run } from './programs.js'
import { referenceEnvironment, referencePython } from './python.js'

const references = join(projectRoot, 'test/interop/reference')
const optimumPins = join(references, 'optimum.txt')
const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'ortserve-interop')

const generators = {
  distilgpt2: { repository: 'distilbert/distilgpt2', task: 'text-generation-with-past' },
  smollm2: { repository: 'HuggingFaceTB/SmolLM2-135M-Instruct', task: 'text-generation-with-past' },
  't5-small': { repository: 'google-t5/t5-small', task: 'text2text-generation-with-past' },
}

async function python(args, env) {
  return run(await referencePython(), args, { env: { ...referenceEnvironment, ...env } })
}

/** A folder in the cache for these pins of Optimum. It appears only once `fill` has finished. */
async function cachedForPins(name, fill) {
  const hash = createHash('sha256').update(readFileSync(optimumPins)).digest('hex')
  const folder = join(cache, `${name}-${hash.slice(0, 16)}`)
  if (existsSync(folder)) return folder
  mkdirSync(cache, { recursive: true })
  const work = mkdtempSync(`${folder}-`)
  try {
    await fill(work)
    renameSync(work, folder)
  } catch (error) {
    rmSync(work, { recursive: true, force: true })
    if (!existsSync(folder)) throw error
  }
  return folder
}

/** A folder for `PYTHONPATH`. An environment of its own would need a second PyTorch. */
export function optimumPackages() {
  return cachedForPins('optimum', async (folder) => {
    const install = ['-m', 'uv', 'pip', 'install', '--python', await referencePython()]
    await python([...install, '--no-deps', '--target', folder, '-r', optimumPins])
  })
}

/** The folder of Optimum's export of `distilgpt2`, `smollm2` or `t5-small`. */
export function exportedGenerator(name) {
  const { repository, task } = generators[name]
  return cachedForPins(`export-${name}`, async (folder) => {
    const script = join(references, 'export_generator.py')
    await python([script, repository, task, folder], { PYTHONPATH: await optimumPackages() })
  })
}

/**
 * Runs each `{ prompt }` or `{ messages }` alone, and adds `promptIds`, the new `ids` (with the EOS,
 * if one came), their `text`, and the least `margin` between the two best logits of any step.
 */
export async function greedyReference(name, cases, maxNewTokens) {
  const { repository } = generators[name]
  const folder = mkdtempSync(join(tmpdir(), 'ortserve-test-'))
  try {
    writeFiles(folder, { 'request.json': { repository, cases, maxNewTokens } })
    await python([join(references, 'generation.py'), folder])
    return JSON.parse(readFileSync(join(folder, 'expected.json'), 'utf8'))
  } finally {
    rmSync(folder, { recursive: true, force: true })
  }
}
