import { explain } from '../../base/core/errors.js'
import type { NodeSpec, WorkflowPackage } from '../../base/core/workflow-package.js'
import { redactUrl } from '../../base/formats/messages.js'
import { expandEntries, type StartupRequest, wasUnregistered } from '../../control/start-list.js'
import { loadRequestForNode, type WorkflowLoadRequest } from '../../control/workflow-intake.js'
import type { Finding } from './finding.js'
import {
  type Fate,
  fates,
  isRemote,
  notAmong,
  type Survey,
  storedIn,
  type Version,
} from './survey.js'

const topic = 'workflows'

/** `loaded` are the models that would be there for nodes to share. */
export async function* checkWorkflows(
  survey: Survey,
  loaded: readonly Version[],
): AsyncGenerator<Finding> {
  const { config, snapshot, parts } = survey
  let named: StartupRequest[] = []
  try {
    named = await expandEntries(config.load_workflows ?? [], parts.workflowSources)
  } catch (error) {
    yield { status: 'fail', topic, text: explain(error) }
  }
  named = named.filter((order) => !wasUnregistered(order, snapshot.all))
  const records = storedIn(snapshot.all, 'workflow')
  const store = config.workflow_store ?? config.model_store ?? ''
  const stored = await parts.workflowSources.listStore().catch(() => [])
  const others = notAmong([...named, ...records], store, stored)

  for (const order of named) yield* checkWorkflow(order, fates.named, survey, loaded)
  for (const order of records) yield* checkWorkflow(order, fates.restored, survey, loaded)
  for (const url of others)
    yield* checkWorkflow({ url, registration: {} }, fates.stored, survey, loaded)
}

async function* checkWorkflow(
  order: WorkflowLoadRequest,
  fate: Fate,
  { config, parts, trial }: Survey,
  loaded: readonly Version[],
): AsyncGenerator<Finding> {
  const shown = redactUrl(order.url)
  if (isRemote(order, config.workflow_store ?? config.model_store)) {
    yield { status: 'absent', topic, text: `${shown} is fetched, and was not checked.` }
    return
  }
  let files: WorkflowPackage
  try {
    const namedBy = order.registration === undefined ? 'operator' : 'api'
    files = await parts.workflowSources.open(order.url, { namedBy })
  } catch (error) {
    yield { status: fate.ifBroken, topic, text: `${shown} cannot load: ${explain(error)}` }
    return
  }
  try {
    const name = order.name ?? files.name
    const { nodes, notes } = files.spec
    const text = `${shown}: workflow ${name} ${fate.when}. Its nodes follow.`
    yield { status: notes.length > 0 ? 'warn' : 'ok', topic, text, details: notes }
    const withIt = { ...fate, when: 'loads with its workflow' }
    for (const node of nodes) {
      const fullName = `${name}__${node.name}`
      if (node.source.kind === 'registered') {
        yield checkSharedModel(fullName, node.source, fate, loaded)
      } else {
        const nodeOrder = loadRequestForNode(node, fullName, files, order)
        yield await trial.run(topic, nodeOrder, withIt, () => parts.intake(nodeOrder))
      }
    }
  } finally {
    await files.release()
  }
}

function checkSharedModel(
  node: string,
  { name, version }: Extract<NodeSpec['source'], { kind: 'registered' }>,
  { ifBroken }: Fate,
  loaded: readonly Version[],
): Finding {
  const uses = `${node} uses the model ${name}${version === undefined ? '' : ` ${version}`}`
  if (loaded.some((it) => it.name === name && (version ?? it.version) === it.version)) {
    return { status: 'ok', topic, text: `${uses}.` }
  }
  const text = `${uses}, which does not load at start. Add it to load_models.`
  return { status: ifBroken, topic, text }
}
