// The subcommands of `windrow runs` that talk to one run.

import type { Command } from 'commander';
import { toWholeNumber } from '#core';
import { NO_PAYLOAD } from '#windrow/variables';
import { actOnEach } from '../bulk.js';
import { type ClientFlags, defineClientCommand, jsonFlag } from '../connection.js';
import { flag } from '../flags.js';
import { printStream, printValue } from '../output.js';
import * as parse from '../parse.js';

interface KeyFlags extends ClientFlags {
  idempotencyKey?: string;
}

export function addOneRunCommands(parent: Command): void {
  const add = (name: string, description: string): Command =>
    parent.command(name).description(description).argument('<id>', "the run's id");
  defineSend(add('send', 'send an event to a durable run'));
  defineQuery(add('query', "read a durable run's own variables"));
  defineFork(add('fork', "start a new run with the first part of a durable run's history"));
  defineStream(add('stream', "print a streaming job's items, each after its position"));
}

function defineSend(command: Command): void {
  command
    .argument('<event>', "the event's name")
    .argument('[json]', 'its payload: JSON, @FILE, or - for standard input (default: null)');
  const flags = [
    flag('--idempotency-key <key>', 'a repeat with this key is dropped', parse.someText),
    jsonFlag(),
  ];
  defineClientCommand<KeyFlags>(command, flags, (given, [id = '', event = '', text]) => {
    const payload = text === undefined ? NO_PAYLOAD : parse.json(text, `The payload of ${event}`);
    return ({ jobs }) =>
      actOnEach([id], given.json, async () => {
        await jobs.get(id).send(event, payload, { idempotencyKey: given.idempotencyKey });
        return { outcome: 'sent' };
      });
  });
}

function defineQuery(command: Command): void {
  command
    .argument('[name]', "the query's name; without it, lists the names")
    .argument('[json...]', 'its arguments: JSON, @FILE, or - for standard input');
  defineClientCommand(command, [jsonFlag()], ({ json }, [id = '', name, ...texts]) => {
    const args = texts.map((text, i) => parse.json(text, `Argument ${i + 1} of ${name}`));
    return async ({ jobs }) => {
      const run = jobs.get(id);
      printValue(await (name === undefined ? run.queries() : run.query(name, ...args)), json);
    };
  });
}

function defineFork(command: Command): void {
  command.argument('<index>', 'the first entry to leave out, from "runs show --history"');
  const flags = [
    flag('--idempotency-key <key>', 'a repeat with this key gives the same run', parse.someText),
    jsonFlag(),
  ];
  defineClientCommand<KeyFlags>(
    command,
    flags,
    ({ idempotencyKey, json }, [id = '', index = '']) => {
      const from = toWholeNumber(/^\d+$/.test(index) ? Number(index) : index, 'The index', 0);
      return ({ jobs }) =>
        actOnEach([id], json, async () => {
          const fork = await jobs.get(id).fork({ from, idempotencyKey });
          return { outcome: 'forked', newId: fork.id };
        });
    },
  );
}

function defineStream(command: Command): void {
  const flags = [
    flag('--after <position>', 'start after this item', parse.wholeNumber(0)),
    jsonFlag(),
  ];
  defineClientCommand<ClientFlags & { after?: number }>(
    command,
    flags,
    ({ after, json }, [id = '']) =>
      ({ jobs }) =>
        printStream(jobs.get(id).stream({ after }), json),
  );
}
