// The files beside a model that say how to serve it.
import { readdir } from 'node:fs/promises'
import { basename, join } from 'node:path'
import { listFolder } from '../archive/file-list.js'
import { isFile, isFolder } from '../archive/paths.js'
import { explainUnreadableYaml } from '../archive/read-file.js'
import { ServeError } from '../core/errors.js'

export const usualConfigFile = 'model-config.yaml'

/** TorchServe's examples have both the hyphen and the underscore. */
const configName = /^model[-_]config\.ya?ml$/i

/** What the built-in handlers read. */
const dataNames = new Set([
  'added_tokens.json',
  'chat_template.jinja',
  'chat_template.json',
  'config.json',
  'config_sentence_transformers.json',
  'generation_config.json',
  'index_to_name.json',
  'modules.json',
  'preprocessor_config.json',
  'processor_config.json',
  'sentence_bert_config.json',
  'special_tokens_map.json',
  'tokenizer.json',
  'tokenizer_config.json',
])

/** The modules of sentence-transformers, such as 1_Pooling, and named chat templates. */
const dataFolder = /^(\d+_[A-Z]\w*|additional_chat_templates)$/

/** Paths by name. A bare ONNX file may lie in any folder, so no other file there is taken for its own. */
export async function listSideFiles(folder: string): Promise<Map<string, string>> {
  const files = new Map<string, string>()
  for (const name of await namesIn(folder)) {
    const path = join(folder, name)
    if ((dataNames.has(name) || configName.test(name)) && (await isFile(path)))
      files.set(name, path)
    if (!dataFolder.test(name) || !(await isFolder(path))) continue
    for (const [below, file] of await listFolder(path, 0))
      if (/^config\.json$|\.jinja$/.test(below)) files.set(`${name}/${below}`, file)
  }
  return files
}

/** The model's config, by its usual name in any of `folders`. */
export async function findUsualConfig(
  ...folders: (string | undefined)[]
): Promise<string | undefined> {
  const paths: string[] = []
  for (const folder of new Set(folders.filter((it) => it !== undefined))) {
    for (const name of await namesIn(folder))
      if (configName.test(name) && (await isFile(join(folder, name))))
        paths.push(join(folder, name))
  }
  return requireReadableConfig(chooseConfig(paths))
}

/** The one of `paths` that has a config's usual name. */
export function chooseConfig(paths: readonly string[]): string | undefined {
  const [path, other] = paths.filter((it) => configName.test(basename(it))).sort()
  if (path === undefined || other === undefined) return path
  const names =
    basename(path) === basename(other) ? [path, other] : [path, other].map((it) => basename(it))
  throw new ServeError(
    'INVALID_CONFIG',
    `The model has two configs, ${names.join(' and ')}`,
    'Merge them into one.',
  )
}

export async function requireReadableConfig(path: string | undefined): Promise<string | undefined> {
  const fault = path && (await explainUnreadableYaml(path))
  if (!path || !fault) return path
  throw new ServeError('INVALID_CONFIG', `${basename(path)}: not a valid model config`, fault)
}

/** A folder may let its files be read, but not be listed. */
function namesIn(folder: string): Promise<string[]> {
  return readdir(folder).catch(() => [...dataNames, usualConfigFile])
}
