// Makes random management calls, with kills and restarts, and holds each server to what was acknowledged.
// FUZZ_SEED and FUZZ_SCALE give a different or a longer search.
import assert from 'node:assert/strict'
import { readdirSync, watch } from 'node:fs'
import { basename, join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { isDeepStrictEqual } from 'node:util'
import { serve } from './cli.js'
import { seeded } from './deploying.js'
import { tempFolder } from './files.js'
import { grpcClient } from './grpc-client.js'
import { firstState, randomCall, storeFiles, withNamed } from './random-calls.js'
import { scaled } from './search.js'
import { webHost } from './web-host.js'
import { notes, release } from './workflows.js'

const settings = [
  'model_store=store',
  'workflow_store=store',
  'state_dir=state',
  'load_workflows=w',
  'default_workers_per_model=1',
  'disable_token_authorization=true',
  'enable_model_api=true',
  'sagemaker=true',
  'sagemaker_multi_model=true',
  'enable_grpc_api=true',
  'job_lease=1',
]
const namedLists = [['a1', 'a2'], ['a2', 'a1'], ['a1'], ['a2']]
const ownFiles = Object.keys(storeFiles).map((path) => path.split('/')[1])
/** Only a failure waits this long. */
const patienceMs = 30_000

/** A new one for each step, so that a kill's outcome does not shift the later draws. */
function randomFor(seed, step) {
  const next = seeded(seed * 1_000_003 + step)
  return {
    next,
    pick: (list) => list[Math.floor(next() * list.length)],
    chance: (share) => next() < share,
  }
}

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]))

const responseOf = ({ source, workers }) => (workers[1] > 0 ? source : 503)
const summaryOf = ({ source, workers, batchSize }, response) =>
  `${source}, ${workers.join(' to ')} workers, batches of ${batchSize}, answers ${response}`

/** What a server in this state shows. */
function viewOf({ models, workflows }) {
  const summary = (it) => summaryOf(it, responseOf(it))
  return {
    models: mapValues(models, (it) => ({ ...it, versions: mapValues(it.versions, summary) })),
    workflows: mapValues(workflows, (it) => summary({ ...it, batchSize: 'any' })),
  }
}

const textOf = ({ status, text }) => (status === 200 ? text : status)

/** What the server does show, and which of its versions have too few or too many workers. */
async function look(server) {
  const get = async (path) => (await server.manage('GET', path)).body
  const [view, unsettled] = [{ models: {}, workflows: {} }, []]
  function summary(it, source, batchSize, response) {
    const { minWorkers, maxWorkers, workers } = it
    if (workers.length < minWorkers || workers.length > maxWorkers) unsettled.push(source)
    return summaryOf({ source, workers: [minWorkers, maxWorkers], batchSize }, textOf(response))
  }
  for (const { modelName: name } of (await get('/models')).models) {
    const versions = {}
    for (const it of await get(`/models/${name}/all`)) {
      const response = await server.predict(`${name}/${it.modelVersion}`, 'x')
      versions[it.modelVersion] = summary(it, basename(it.modelUrl), it.batchSize, response)
    }
    const { weights } = await get(`/models/${name}/traffic`)
    view.models[name] = { default: (await server.describe(name)).modelVersion, weights, versions }
  }
  for (const { workflowName: name, workflowUrl } of (await get('/workflows')).workflows) {
    const node = await server.describe(`${name}__only`)
    view.workflows[name] = summary(node, basename(workflowUrl), 'any', await server.run(name, 'x'))
  }
  return { view, unsettled }
}

/** By path: the responses that a request with no version may get. */
function allowedAnswers({ models, workflows }) {
  const allowed = {}
  for (const [name, { versions, weights, default: defaults }] of Object.entries(models)) {
    const weighted = Object.keys(weights).filter((it) => weights[it] > 0)
    allowed[name] = (weighted.length > 0 ? weighted : [defaults]).map((it) =>
      responseOf(versions[it]),
    )
  }
  for (const [name, it] of Object.entries(workflows)) allowed[name] = [responseOf(it)]
  return allowed
}

async function askEach(server) {
  const ask = (send) => async (name) => [name, textOf(await send(name, 'x'))]
  const asked = [
    ...['a', 'b', 's', 't'].map(ask(server.predict)),
    ...['v', 'w'].map(ask(server.run)),
  ]
  return Object.fromEntries(await Promise.all(asked))
}

function downloadsOf({ models, workflows }) {
  const versions = Object.values(models).flatMap((it) => Object.values(it.versions))
  return [...versions, ...Object.values(workflows)]
    .flatMap(({ source, shadowed }) => [source, shadowed?.source])
    .filter((it) => it?.endsWith('ar'))
}

/** Repeats `check` until it does not throw. */
async function eventually(check) {
  for (const end = Date.now() + patienceMs; ; await delay(20)) {
    try {
      return await check()
    } catch (error) {
      if (Date.now() > end) throw error
    }
  }
}

/** Resolves at the nth change in the state folder or the store, or once `limit` has settled. */
async function untilWritten(cwd, nth, limit) {
  const watchers = ['state', 'store'].map((folder) => watch(join(cwd, folder)))
  let seen = 0
  const written = new Promise((resolve) => {
    for (const it of watchers) it.on('change', () => ++seen === nth && resolve())
  })
  try {
    await Promise.race([written, limit])
  } finally {
    for (const it of watchers) it.close()
  }
}

/** Sends a call, and kills the server before its response or right after. One that is cut off has no status. */
async function sendAndKill(server, call, fault, random) {
  let response
  const sent = call.send(server).then(
    (it) => (response = it),
    (error) => (fault === 'kill after' ? Promise.reject(error) : {}),
  )
  if (fault === 'kill in load') {
    const hasBegun = () => notes(server).includes(`loading ${call.gate}`)
    await eventually(() => assert(response?.status >= 400 || hasBegun(), 'No load began'))
  } else if (fault === 'kill during') {
    const limit = random.chance(0.3) ? delay(random.next() * 50) : sent
    await untilWritten(server.cwd, 1 + Math.floor(random.next() * (call.downloads ? 16 : 5)), limit)
  } else {
    await sent
  }
  await server.stop('SIGKILL')
  return sent
}

class Search {
  trail = []
  servers = []
  /** A replica that is down when a version goes keeps its own copy of the download. */
  missed = []

  constructor(t, { host, env, named }) {
    Object.assign(this, { t, host, env })
    /** Several, while a call that a kill cut off has left no difference that shows. */
    this.states = [firstState(named)]
  }

  get isShared() {
    return this.servers.length > 1
  }

  launch(cwd, options) {
    const args = [...settings, `load_models=${this.states[0].named}`].flatMap((it) => ['--set', it])
    return serve(this.t, args, { cwd, env: this.env, until: /^Listening/, ...options })
  }

  /** Starts a server, and checks its very first answers. `mayLag` is for a load that got a 202. */
  async start(at, cwd, { mayLag = false, gate, earlier = [] } = {}) {
    const server = await this.launch(cwd)
    const asked = askEach(server)
    asked.catch(() => {})
    this.servers[at] = Object.assign(server, { grpc: grpcClient(this.t, server) })
    if (gate) release(server, gate)
    await server.logged(/^Ready/)
    const responses = await asked
    await this.check(server, mayLag)
    for (const [name, response] of Object.entries(responses)) {
      const allowed = [...this.states, ...earlier].flatMap(
        (it) => allowedAnswers(it)[name] ?? (mayLag ? [404, 500, 503] : 404),
      )
      assert(
        allowed.includes(response),
        `The first request to ${name} got ${response}, and not ${allowed.join(' or ')}`,
      )
    }
  }

  /** Keeps the states that the server shows, of which there must be one. Then it must come to rest. */
  async check(server, mayLag) {
    let seen
    const compare = async () => {
      seen = await look(server)
      const shown = this.states.filter((it) => isDeepStrictEqual(viewOf(it), seen.view))
      if (shown.length === 0)
        assert.deepEqual(seen.view, viewOf(this.states.at(-1)), 'The server shows another state')
      this.states = [...new Map(shown.map((it) => [JSON.stringify(it), it])).values()]
    }
    await (mayLag ? eventually(compare) : compare())
    await eventually(async () => {
      if (seen.unsettled.length > 0) await compare()
      assert.deepEqual(seen.unsettled, [], 'Too few or too many workers')
      const needed = [...this.states.flatMap(downloadsOf), ...this.missed]
      const files = readdirSync(join(server.cwd, 'store'))
      const left = files.filter((it) => !ownFiles.includes(it) && !needed.includes(it))
      assert.deepEqual(left, [], 'Left in the store')
    })
  }

  /** Moves on to the states that this response allows. */
  acknowledge({ apply, fails, isAsync }, { status, text }, fault) {
    this.trail.push(`   ${status ?? 'Cut off'}`)
    // Only the embedded store resumes a load that got a 202.
    const isResumed = isAsync && !this.isShared
    const isLost = fault === 'kill in load' && !isResumed
    const mayBeLost = status === undefined || (fault.startsWith('kill') && isAsync && !isResumed)
    const next = this.states.flatMap((before) => {
      const after = structuredClone(before)
      const isRejected = apply(after) === false
      const hundreds = isRejected ? 4 : fails && !isAsync ? 5 : 2
      if (status !== undefined && Math.floor(status / 100) !== hundreds) return []
      if (isRejected || fails || isLost) return [before]
      return mayBeLost ? [before, after] : [after]
    })
    assert(next.length > 0, `The call should not get ${status}: ${JSON.stringify(text)}`)
    if (this.isShared && fault !== 'none') {
      const goes = (file) => next.some((it) => !downloadsOf(it).includes(file))
      this.missed.push(...this.states.flatMap(downloadsOf).filter(goes))
    }
    this.states = next
  }

  async step(random, number) {
    const call = randomCall(random, this.states[0], this.host, number)
    const at = Math.floor(random.next() * this.servers.length)
    const [server, other, before] = [this.servers[at], this.servers[1 - at], this.states]
    const faults = ['kill during', 'kill after', this.isShared ? 'other is down' : 'edit config']
    const defaults = random.chance(0.35) ? random.pick(faults) : 'none'
    const fault = call.gate && random.chance(0.6) ? 'kill in load' : defaults
    const fails = call.fails ? ', which fails to load' : ''
    this.trail.push(`${number}. Server ${at}: ${call.text}${fails}. Fault: ${fault}`)

    const mayLag = call.isAsync
    for (const it of this.servers)
      if (call.gate && (it !== server || fault !== 'kill in load')) release(it, call.gate)
    if (fault === 'other is down') await other.stop(random.pick(['SIGKILL', 'SIGTERM']))
    if (fault.startsWith('kill')) {
      this.acknowledge(call, await sendAndKill(server, call, fault, random), fault)
      if (random.chance(0.3)) await this.killStart(server.cwd, random)
      await this.start(at, server.cwd, { mayLag, gate: call.gate })
    } else {
      this.acknowledge(call, await call.send(server), fault)
      await this.check(server, mayLag)
    }

    if (fault === 'edit config') await this.restartWithEdit(server, random)
    // What got a 202 is shared only once it has loaded.
    else if (fault === 'other is down')
      await this.start(1 - at, other.cwd, { mayLag, earlier: mayLag ? before : [] })
    else if (this.isShared) await this.check(other, true)
  }

  async killStart(cwd, random) {
    const nth = random.pick([1, 2, 4, 6, 8, 12])
    this.trail.push(`   The next start is killed at change ${nth} of its files`)
    let child
    const launched = this.launch(cwd, { onLaunch: (it) => (child = it) })
    await untilWritten(cwd, nth, launched)
    child.kill('SIGKILL')
    await launched.then(
      ({ ended }) => ended,
      (error) => assert.match(error.message, /ended with SIGKILL/),
    )
  }

  async restartWithEdit(server, random) {
    await server.stop()
    if (this.states[0].named[0] !== 'all') {
      const named = random.pick(namedLists)
      this.states = this.states.flatMap((it) => withNamed(it, named))
    }
    this.trail.push(`   Stopped, and started with load_models=${this.states[0].named}`)
    await this.start(0, server.cwd)
  }
}

/**
 * Searches once for each of `loadModels`, which are values of load_models. `newEnv` gives the
 * variables that make servers share a new store.
 */
export function testRestarts(
  t,
  { steps, loadModels = [namedLists[0], ['all']], replicas = 1, newEnv = () => ({}) },
) {
  const seed = Number(process.env.FUZZ_SEED ?? 1)
  const count = scaled(steps)

  async function run(t, named, stream) {
    const search = new Search(t, { host: await webHost(t), env: await newEnv(), named })
    try {
      const start = (_, at) => search.start(at, tempFolder(t, storeFiles))
      await Promise.all(Array.from({ length: replicas }, start))
      for (let step = 1; step <= count; step++) await search.step(randomFor(stream, step), step)
      t.pass(`${count} steps with FUZZ_SEED=${seed}`)
    } catch (error) {
      const logs = search.servers.flatMap((server) => server.logs)
      const warnings = logs.filter(({ level }) => level !== 'info').map(({ msg }) => msg)
      t.comment([...search.trail, ...warnings.slice(-5)].join('\n'))
      const message = `FUZZ_SEED=${seed}: ${error.message.split('\n')[0]}`
      if (error.operator === 'deepStrictEqual') t.strictSame(error.actual, error.expected, message)
      else t.error(error, message)
    }
  }

  for (const [at, named] of loadModels.entries()) {
    const title = `with load_models=${named}, what was acknowledged holds after any kill`
    t.test(title, (t) => run(t, named, seed * 2 + at))
  }
}
