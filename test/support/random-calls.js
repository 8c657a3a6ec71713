// Random management calls, each with what it does to a simple model of the server's state.
// A state has `models` and `workflows` by name, and `named`, the entries of load_models.
import { join } from 'node:path'
import { zipOf } from './archives.js'
import { call } from './cli.js'
import { modelFolder } from './files.js'
import { handlerTools, workflowFolder } from './workflows.js'

/** By entry of the store: the model's own name and version. */
const inStore = { a1: ['a', '1.0'], a2: ['a', '2.0'], t: ['t', '1.0'] }
const [modelNames, versionNames] = [
  ['a', 'b', 't'],
  ['1.0', '2.0', '3.0'],
]
const workflowNames = ['v', 'w']

/** Each source answers with its own name. A gated one loads once the gate of that name is open. */
function codeOf(source, { fails, isGated } = {}) {
  return `
    ${isGated ? `note('loading ${source}'); await gate('${source}')` : ''}
    ${fails ? "throw new Error('broken')" : ''}
    const source = '${source}'`
}

function modelOf(folder, name, version, code) {
  const handler = `${handlerTools}${code}
    export default { handle: (requests) => requests.map(() => source) }`
  return modelFolder(folder, { name, version, handler, yaml: 'maxBatchDelay: 1' })
}

function workflowOf(folder, code) {
  return workflowFolder(folder, 'dag:\n  only: []', `${code}\nexport const only = () => source`)
}

const archiveOf = (files) =>
  zipOf(Object.fromEntries(Object.entries(files).map(([path, it]) => [path.slice(2), it])))

export const storeFiles = Object.assign(
  workflowOf('store/w', codeOf('w')),
  ...Object.entries(inStore).map(([entry, it]) => modelOf(`store/${entry}`, ...it, codeOf(entry))),
)

const fresh = (source, more) => ({ source, workers: [1, 1], batchSize: 1, ...more })
const entriesOf = (named) => (named[0] === 'all' ? Object.keys(inStore) : named)

export function firstState(named) {
  const state = { named, models: {}, workflows: { w: fresh('w') } }
  for (const entry of entriesOf(named))
    add(state, ...inStore[entry], fresh(entry, { isNamed: true }))
  return state
}

function add({ models }, name, version, settings) {
  models[name] ??= { default: version, weights: {}, versions: {} }
  models[name].versions[version] = settings
}

function remove({ models }, name, version) {
  const model = models[name]
  delete model.versions[version]
  delete model.weights[version]
  if (!Object.values(model.weights).some(Boolean)) model.weights = {}
  if (Object.keys(model.versions).length === 0) delete models[name]
}

/** The states that may follow when the operator names other entries, all of the model `a`. */
export function withNamed(before, named) {
  const state = { ...structuredClone(before), named }
  for (const entry of named.filter((it) => !before.named.includes(it))) {
    const shadowed = state.models.a?.versions[inStore[entry][1]]
    const scaled = shadowed?.source === entry ? shadowed.scaled : undefined
    add(state, ...inStore[entry], fresh(entry, { isNamed: true, shadowed, scaled, ...scaled }))
  }
  for (const entry of before.named.filter((it) => !named.includes(it))) {
    const { isNamed, shadowed } = state.models.a?.versions[inStore[entry][1]] ?? {}
    if (shadowed) add(state, ...inStore[entry], shadowed)
    else if (isNamed) remove(state, ...inStore[entry])
  }
  const { a } = state.models
  if (a === undefined) return [state]
  if (named[0] !== before.named[0]) a.default = inStore[named[0]][1]
  const defaults = a.default in a.versions ? [a.default] : Object.keys(a.versions)
  return defaults.map((it) => ({ ...state, models: { ...state.models, a: { ...a, default: it } } }))
}

const statusOfCode = { OK: 200, NOT_FOUND: 404, INTERNAL: 500 }

/** A gRPC call has no 202, and any rejection of one counts as a 400. */
function overGrpc(method, request) {
  return {
    text: `gRPC ${method} ${JSON.stringify(request)}`,
    async send({ grpc }) {
      const { code, details } = await grpc[method](request)
      if (code === 'UNAVAILABLE' || code === 'CANCELLED') throw new Error(details)
      return { status: statusOfCode[code] ?? 400, text: details }
    },
  }
}

function overHttp(method, path, query, body) {
  const url = query ? `${path}?${new URLSearchParams(query)}` : path
  return {
    text: `${method} ${decodeURIComponent(url)} ${JSON.stringify(body) ?? ''}`,
    send: (server) => server.manage(method, url, { body }),
  }
}

/**
 * Each makes a call: its `text`, `send(server)`, and `apply(state)`, which edits the state or
 * returns false for a call that must be rejected. A load may be `isAsync`, may be one that `fails` or
 * `downloads`, and may wait for a `gate`. `random` has `pick` and `chance`.
 */
const makers = {
  register({ random, host, step, newVersion }) {
    const { name, version } = newVersion()
    const stored = Object.keys(inStore).find((it) => inStore[it][1] === version)
    const isStored = stored !== undefined && random.chance(0.3)
    const source = isStored ? stored : `model-${step}.mar`
    const [fails, isGated] = [0.2, 0.35].map((it) => !isStored && random.chance(it))
    if (!isStored)
      host.routes[`/${source}`] = archiveOf(
        modelOf('x', 'own', version, codeOf(source, { fails, isGated })),
      )
    const request = {
      url: isStored ? source : `${host.url}/${source}`,
      model_name: name,
      initial_workers: 1,
      batch_size: random.pick([1, 2, 3]),
      synchronous: random.chance(0.6),
    }
    return {
      ...(random.chance(0.3)
        ? overGrpc('RegisterModel', request)
        : overHttp('POST', '/models', request)),
      isAsync: !request.synchronous,
      fails,
      gate: isGated && source,
      downloads: !isStored,
      apply: (state) =>
        !state.models[name]?.versions[version] &&
        add(state, name, version, fresh(source, { batchSize: request.batch_size })),
    }
  },

  scale({ random, oldVersion }) {
    const { name, version } = oldVersion()
    const workers = random.pick([
      [0, 0],
      [1, 1],
      [1, 2],
      [1, 3],
      [2, 2],
    ])
    const request = {
      min_worker: workers[0],
      max_worker: workers[1],
      synchronous: random.chance(0.6),
    }
    return {
      ...(random.chance(0.3)
        ? overGrpc('ScaleWorker', { model_name: name, model_version: version, ...request })
        : overHttp('PUT', `/models/${name}/${version}`, request)),
      isAsync: !request.synchronous,
      apply: (state) => scale(state.models[name]?.versions[version], { workers }),
    }
  },

  resize({ random, oldVersion }) {
    const [{ name }, batchSize] = [oldVersion(), random.pick([4, 5, 6])]
    return {
      ...overHttp('PUT', `/models/${name}`, { batch_size: batchSize, synchronous: true }),
      apply: ({ models }) => scale(models[name]?.versions[models[name].default], { batchSize }),
    }
  },

  setDefault({ random, oldVersion }) {
    const { name, version } = oldVersion()
    return {
      ...(random.chance(0.3)
        ? overGrpc('SetDefault', { model_name: name, model_version: version })
        : overHttp('PUT', `/models/${name}/${version}/set-default`)),
      apply: ({ models }) =>
        version in (models[name]?.versions ?? {}) &&
        change(models[name], { default: version, weights: {} }),
    }
  },

  weigh({ random, state, oldVersion }) {
    const { name, version } = oldVersion()
    const others = Object.keys(state.models[name]?.versions ?? {}).map((it) => [
      it,
      random.pick([0, 0, 1]),
    ])
    const weights = { ...Object.fromEntries(others), [version]: 3 }
    return {
      ...overHttp('PUT', `/models/${name}/traffic`, undefined, { weights }),
      apply: ({ models }) =>
        Object.keys(weights).every((it) => models[name]?.versions[it]) &&
        change(models[name], { weights: { ...weights } }),
    }
  },

  unregister({ random, oldVersion }) {
    const { name, version } = oldVersion()
    return {
      ...(random.chance(0.3)
        ? overGrpc('UnregisterModel', { model_name: name, model_version: version })
        : overHttp('DELETE', `/models/${name}/${version}`)),
      apply(state) {
        const { versions = {}, default: defaults } = state.models[name] ?? {}
        const mustStay = version === defaults && Object.keys(versions).length > 1
        return version in versions && !mustStay && remove(state, name, version)
      },
    }
  },

  loadAsTriton({ random }) {
    const name = random.pick(modelNames)
    return {
      ...overHttp('POST', `/v2/repository/models/${name}/load`),
      apply(state) {
        const { versions = {}, default: defaults } = state.models[name] ?? {}
        if (defaults === undefined && !(name in inStore)) return false
        const [source, version] = defaults
          ? [versions[defaults].source, defaults]
          : [name, inStore[name][1]]
        add(state, name, version, fresh(source))
        state.models[name].default = version
        for (const other of Object.keys(versions)) if (other !== version) remove(state, name, other)
      },
    }
  },

  unloadAsTriton({ random }) {
    const name = random.pick(modelNames)
    return {
      ...overHttp('POST', `/v2/repository/models/${name}/unload`),
      apply: ({ models }) => delete models[name],
    }
  },

  useSageMaker({ state }) {
    if (state.models.s !== undefined) {
      return {
        text: 'SageMaker unloads s',
        send: ({ inference }) => call(`${inference}/models/s`, { method: 'DELETE' }),
        apply: ({ models }) => 's' in models && delete models.s,
      }
    }
    return {
      text: 'SageMaker loads a2 as s',
      send: ({ inference, cwd }) =>
        call(`${inference}/models`, {
          method: 'POST',
          body: { model_name: 's', url: join(cwd, 'store/a2') },
        }),
      apply: (it) => !it.models.s && add(it, 's', '2.0', fresh('a2')),
    }
  },

  registerWorkflow({ random, host, step }) {
    const [name, source] = [random.pick(workflowNames), `workflow-${step}.war`]
    const [fails, isGated, replace] = [0.2, 0.35, 0.8].map((it) => random.chance(it))
    host.routes[`/${source}`] = archiveOf(workflowOf('x', codeOf(source, { fails, isGated })))
    return {
      ...overHttp('POST', '/workflows', {
        url: `${host.url}/${source}`,
        workflow_name: name,
        replace,
      }),
      fails,
      gate: isGated && source,
      downloads: true,
      apply: ({ workflows }) =>
        (replace || !workflows[name]) && change(workflows, { [name]: fresh(source) }),
    }
  },

  scaleWorkflow({ random, oldWorkflow }) {
    const [name, workers] = [
      oldWorkflow(),
      random.pick([
        [1, 2],
        [1, 3],
        [2, 2],
      ]),
    ]
    const path = random.pick([`/workflows/${name}`, `/models/${name}__only`])
    const request = {
      min_worker: workers[0],
      max_worker: workers[1],
      synchronous: random.chance(0.6),
    }
    return {
      ...overHttp('PUT', path, request),
      isAsync: !request.synchronous,
      apply: ({ workflows }) => change(workflows[name], { workers }),
    }
  },

  unregisterWorkflow({ oldWorkflow }) {
    const name = oldWorkflow()
    return {
      ...overHttp('DELETE', `/workflows/${name}`),
      apply: ({ workflows }) => name in workflows && delete workflows[name],
    }
  },
}

function change(target, values) {
  return target !== undefined && Object.assign(target, values)
}

function scale(version, values) {
  return change(version, { ...values, scaled: { ...version?.scaled, ...values } })
}

const oftener = ['register', 'register', 'register', 'scale', 'setDefault', 'weigh', 'unregister']
const kinds = [...Object.keys(makers), ...oftener]

/** Most calls suit `state`, and the rest should be rejected. Downloads are put on `host`. */
export function randomCall(random, state, host, step) {
  const all = modelNames.flatMap((name) => versionNames.map((version) => ({ name, version })))
  const mostly = (list, suits) => () => {
    const suited = list.filter(suits)
    return random.pick(suited.length > 0 && random.chance(0.9) ? suited : list)
  }
  const exists = ({ name, version }) => state.models[name]?.versions[version]
  const choices = {
    oldVersion: mostly(all, exists),
    newVersion: mostly(all, (it) => !exists(it)),
    oldWorkflow: mostly(workflowNames, (name) => state.workflows[name]),
  }
  return makers[random.pick(kinds)]({ random, state, host, step, ...choices })
}
