import { createHash } from 'node:crypto'
import { readFile } from 'node:fs/promises'
import { ServeError } from '../../base/core/errors.js'
import { scriptExtensions } from '../../base/core/model-package.js'
import type { WorkflowPackage } from '../../base/core/workflow-package.js'
import { decodeSource } from '../../base/formats/text.js'
import { notYaml } from '../spec/entries.js'
import { functionNodesOf, requireFunctions } from '../spec/function-nodes.js'
import { parseSpec } from '../spec/parse-spec.js'
import { isHandlerFile } from './handler-endings.js'
import { findNamed, hintAtMissing } from './paths.js'
import { explainUnreadableYaml } from './read-file.js'
import { type WorkflowManifest, workflowManifestPath } from './workflow-manifest.js'

export type CheckedWorkflow = Pick<WorkflowPackage, 'spec' | 'handlerFile' | 'digest'>

/** Every check that needs no model. Loading and archiving both come here. */
export async function checkWorkflow(
  folder: string,
  { specFile, handler }: Omit<WorkflowManifest, 'workflowName'>,
): Promise<CheckedWorkflow> {
  const specBytes = await readSpec(folder, specFile)
  const parsed = await parseSpec(decodeSource(specBytes), specFile)
  const { modelNames, ...spec } = parsed
  const hash = createHash('sha256').update(`${specBytes.length}:`).update(specBytes)
  const hasFunctions = functionNodesOf(spec).length > 0
  const handlerFile = hasFunctions ? await findHandler(folder, handler) : undefined
  if (hasFunctions) await requireFunctions(parsed, handlerFile)
  if (handlerFile !== undefined) hash.update(await readFile(handlerFile))
  return { spec, handlerFile, digest: hash.digest('hex') }
}

async function readSpec(folder: string, name: string): Promise<Buffer> {
  const path = await findNamed(folder, name)
  if (path === undefined) throw await missing(folder, name, 'specFile')
  const fault = await explainUnreadableYaml(path)
  if (fault === undefined) return readFile(path)
  throw notYaml(name, fault)
}

/** Where no manifest names the handler, it is `handler` with one of the usual extensions. */
async function findHandler(folder: string, named: string | undefined): Promise<string | undefined> {
  const stem = named?.replace(/:\w+$/, '') ?? 'handler'
  const hasExtension = isHandlerFile(stem)
  const scripts = []
  for (const name of hasExtension ? [stem] : scriptExtensions.map((ending) => stem + ending)) {
    if (await findNamed(folder, name)) scripts.push(name)
  }
  if (scripts.length > 1) {
    const message = `${scripts.join(' and ')} could each be the workflow's handler`
    throw new ServeError('INVALID_WORKFLOW', message, 'Keep one of them.')
  }
  const path = await findNamed(folder, scripts[0] ?? `${stem}.py`)
  if (path !== undefined || named === undefined) return path
  throw await missing(folder, named, 'handler')
}

async function missing(folder: string, name: string, key: string): Promise<ServeError> {
  const hint = await hintAtMissing(folder, name)
  return new ServeError(
    'INVALID_WORKFLOW',
    `${name} is missing from the workflow`,
    `${workflowManifestPath} names it as its ${key}. Add the file, or correct the manifest.${hint}`,
  )
}
