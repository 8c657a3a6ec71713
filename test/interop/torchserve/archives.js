// Fills a store with archives that TorchServe's own archivers make.
import { mkdirSync, renameSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { stringify } from 'yaml'
import { tempFolder } from '../../support/files.js'
import { runArchiver } from '../support/torchserve.js'

const handlers = fileURLToPath(new URL('handlers', import.meta.url))

/** The archiver's flags for `{ name, version, handler, config, extraFiles, format }`. */
function modelFlags(t, { name, version = '1.0', handler, config, extraFiles, format }) {
  const folder = config && tempFolder(t, { 'model-config.yaml': stringify(config) })
  return {
    'model-name': name,
    version,
    handler,
    ...(config && { 'config-file': join(folder, 'model-config.yaml') }),
    ...(extraFiles && { 'extra-files': extraFiles }),
    ...(format && { 'archive-format': format }),
  }
}

/** Writes `NAME.mar`, or what its `format` calls for, for each `{ NAME: model }`. */
export async function archiveModels(t, models, store) {
  mkdirSync(store, { recursive: true })
  for (const [file, model] of Object.entries(models)) {
    const name = model.name ?? file
    const flags = { ...modelFlags(t, { name, ...model }), 'export-path': store }
    await runArchiver(t, 'torch-model-archiver', flags, handlers)
    if (name !== file) renameSync(join(store, `${name}.mar`), join(store, `${file}.mar`))
  }
}

/** Writes `NAME.war` for each `{ NAME: spec }`. A spec is an object, or the text of its file. */
export async function archiveWorkflows(t, workflows, store) {
  mkdirSync(store, { recursive: true })
  for (const [name, spec] of Object.entries(workflows)) {
    const folder = tempFolder(t, { 'spec.yaml': typeof spec === 'string' ? spec : stringify(spec) })
    const flags = {
      'workflow-name': name,
      'spec-file': join(folder, 'spec.yaml'),
      handler: 'nodes.py',
      'export-path': store,
    }
    await runArchiver(t, 'torch-workflow-archiver', flags, handlers)
  }
}
