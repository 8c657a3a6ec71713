/** A reason not to start that `torchserve` has too. Scripts look for its words on standard output. */
export class Refusal extends Error {}
