import { createHash } from 'node:crypto'
import { readFile } from 'node:fs/promises'
import { basename } from 'node:path'
import type { Plugin } from 'esbuild'
import { ServeError } from '../../base/core/errors.js'
import { scriptExtensions } from '../../base/core/model-package.js'
import type { NodeSpec, WorkflowPackage, WorkflowSpec } from '../../base/core/workflow-package.js'
import { didYouMean } from '../../base/formats/messages.js'
import { decodeSource, decodeText } from '../../base/formats/text-file.js'
import { yamlLimits, yamlTooLarge } from '../../base/formats/yaml.js'
import { describeBuildFailure, entryOptions, withEsbuild } from '../../base/system/esbuild.js'
import { explainUnreadable, findNamed, hintAtMissing } from '../../base/system/files.js'
import { isHandlerFile, type WorkflowManifest, workflowManifestPath } from '../archive/manifest.js'
import { type ParsedSpec, parseSpec } from './parse-spec.js'
import { notYaml, problemAt } from './spec-errors.js'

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
  const fault = await explainUnreadable(path, yamlLimits.bytes, `The file ${yamlTooLarge}`)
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

export function functionNodesOf(spec: WorkflowSpec): NodeSpec[] {
  return spec.nodes.filter(({ source }) => source.kind === 'function')
}

/** Any name in `dag` that is no model is taken for a function, so a slip in one shows up here. */
export async function requireFunctions(
  spec: ParsedSpec,
  handlerFile: string | undefined,
): Promise<void> {
  const exported = handlerFile === undefined ? [] : await listExports(handlerFile)
  if (exported === undefined) return
  const offered = new Set(exported)
  const unknown = functionNodesOf(spec).find(({ name }) => !offered.has(name))
  if (unknown === undefined) return

  const { name, origin } = unknown
  const [absence, remedy] =
    handlerFile === undefined
      ? ['and the workflow has no handler file', 'add a handler file that exports it']
      : [`nor a function in ${basename(handlerFile)}`, 'export a function of that name']
  const used = new Set(spec.nodes.map((node) => node.name))
  const candidates = [...spec.modelNames, ...exported]
  const unused = candidates.filter((candidate) => !used.has(candidate))
  const hint = didYouMean(name, unused) || didYouMean(name, candidates)
  throw problemAt(
    origin,
    `dag names ${name}, which is not under models, ${absence}`,
    `Add it to models with a url, or ${remedy}.${hint}`,
  )
}

/** The names that a handler file offers, found without running it. Undefined if only a run can tell. */
export function listExports(file: string): Promise<string[] | undefined> {
  return file.endsWith('.py') ? listPythonNames(file) : listModuleExports(file)
}

/** What a Python file may bind a name with, at any depth: a name too many only fails later, at load. */
const pythonBindings = [
  /\bdef[ \t]+(\p{IDC}+)[ \t]*\(/gu,
  /^[ \t]*(\p{IDC}[\p{IDC}, \t]*)(?::[^=\n]*)?=/gmu,
  /^[ \t]*from .* import (\([^)]*|.*)/gm,
]

async function listPythonNames(file: string): Promise<string[] | undefined> {
  const text = decodeText(await readFile(file)).replace(/\\\r?\n/g, ' ')
  if (/^[ \t]*from .* import \*/m.test(text)) return undefined
  return pythonBindings
    .flatMap((pattern) => [...text.matchAll(pattern)])
    .flatMap(([, names]) => names?.match(/\p{IDC}+/gu) ?? [])
}

async function listModuleExports(file: string): Promise<string[] | undefined> {
  const entry = await entryOptions(file)
  const { metafile, outputFiles } = await withEsbuild(({ build }) =>
    build({
      ...entry,
      bundle: true,
      packages: 'external',
      platform: 'node',
      format: 'esm',
      metafile: true,
      write: false,
      logLevel: 'silent',
      tsconfigRaw: {},
      plugins: [readAnyEncoding],
    }),
  ).catch((error: unknown) => {
    const message = `${basename(file)} does not compile`
    throw new ServeError('INVALID_WORKFLOW', message, describeBuildFailure(error))
  })
  const names = Object.values(metafile.outputs).flatMap(({ exports }) => exports)
  // CommonJS shows as a default export, and `export *` from it or from a package is left for run time.
  const hasHiddenNames = outputFiles.some(({ text }) =>
    /^(export \* from|__reExport\()/m.test(text),
  )
  return hasHiddenNames || names.includes('default') ? undefined : names
}

const readAnyEncoding: Plugin = {
  name: 'read-any-encoding',
  setup(build) {
    build.onLoad({ filter: /\.[cm]?[jt]s$/ }, async ({ path }) => ({
      contents: decodeText(await readFile(path)),
      loader: path.endsWith('ts') ? 'ts' : 'js',
    }))
  },
}
