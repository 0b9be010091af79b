import com.basho.riak.client.api.RiakClient;
import com.basho.riak.client.api.cap.Quorum;
import com.basho.riak.client.api.commands.buckets.*;
import com.basho.riak.client.api.commands.datatypes.*;
import com.basho.riak.client.api.commands.indexes.*;
import com.basho.riak.client.api.commands.kv.*;
import com.basho.riak.client.api.commands.mapreduce.*;
import com.basho.riak.client.api.commands.mapreduce.filters.*;
import com.basho.riak.client.core.query.*;
import com.basho.riak.client.core.query.crdt.types.RiakMap;
import com.basho.riak.client.core.query.functions.Function;
import com.basho.riak.client.core.query.indexes.LongIntIndex;
import com.basho.riak.client.core.util.BinaryValue;
import java.util.*;
import java.util.concurrent.ExecutionException;

/** Sailings are indexed objects, bookings have siblings, and ships are data types. */
public class RiakFerries {
    static final Namespace SAILINGS = new Namespace("sailings");
    static RiakClient riak;

    static RiakObject text(String value) {
        return new RiakObject().setContentType("text/plain").setValue(BinaryValue.create(value));
    }

    static FetchValue.Response fetch(Location at) throws Exception {
        return riak.execute(new FetchValue.Builder(at).build());
    }

    static void publishTimetable() throws Exception {
        for (long hour = 6; hour < 18; hour++) {
            RiakObject sailing = text(Long.toString(10 * hour));
            sailing.getIndexes().getIndex(LongIntIndex.named("hour")).add(hour);
            sailing.getUserMeta().put("ship", "Skua");
            Location at = new Location(SAILINGS, (hour % 2 == 0 ? "north-" : "south-") + hour);
            riak.execute(new StoreValue.Builder(sailing).withLocation(at)
                    .withOption(StoreValue.Option.W, Quorum.allQuorum()).build());
        }
        Location first = new Location(SAILINGS, "north-6");
        assert fetch(first).getValue(RiakObject.class).getUserMeta().get("ship").equals("Skua");
        try {
            riak.execute(new StoreValue.Builder(text("0")).withLocation(first)
                    .withOption(StoreValue.Option.IF_NONE_MATCH, true).build());
            assert false;
        } catch (ExecutionException refusal) {
            assert refusal.getMessage().contains("match_found") : refusal;
        }
        riak.execute(new DeleteValue.Builder(first).build());
        assert fetch(first).isNotFound();
        int listed = 0;
        for (Location ignored : riak.execute(new ListKeys.Builder(SAILINGS).build())) listed++;
        assert listed == 11 : listed;
    }

    static void pageThroughTheAfternoon() throws Exception {
        List<Long> hours = new ArrayList<>();
        BinaryValue next = null;
        do {
            IntIndexQuery.Response page = riak.execute(new IntIndexQuery.Builder(SAILINGS, "hour", 12L, 23L)
                    .withKeyAndIndex(true).withPaginationSort(true).withMaxResults(4).withContinuation(next).build());
            page.getEntries().forEach(entry -> hours.add(entry.getIndexKey()));
            next = page.getContinuation();
        } while (next != null);
        assert hours.equals(List.of(12L, 13L, 14L, 15L, 16L, 17L)) : hours;
    }

    static void addUpSouthboundFares() throws Exception {
        String module = "riak_kv_mapreduce";
        MapReduce.Response fares = riak.execute(new BucketMapReduce.Builder().withNamespace(SAILINGS)
                .withKeyFilter(new TokenizeFilter("-", 1)).withKeyFilter(new MatchFilter("^south"))
                .withMapPhase(Function.newErlangFunction(module, "map_object_value"), false)
                .withReducePhase(Function.newErlangFunction(module, "reduce_string_to_integer"), false)
                .withReducePhase(Function.newErlangFunction(module, "reduce_sum"), true).build());
        assert fares.getResultsFromAllPhases().toString().equals("[720]") : fares.getResultsFromAllPhases();
    }

    static void settleADoubleBooking() throws Exception {
        Location cabin = new Location(new Namespace("bookings", "cabins"), "4");
        assert riak.execute(new FetchBucketProperties.Builder(cabin.getNamespace()).build())
                .getBucketProperties().getAllowMulti();
        for (String guest : List.of("Ada", "Bo"))
            riak.execute(new StoreValue.Builder(text(guest)).withLocation(cabin).build());
        FetchValue.Response both = fetch(cabin);
        assert both.getNumberOfValues() == 2;
        riak.execute(new StoreValue.Builder(text("Ada")).withLocation(cabin)
                .withVectorClock(both.getVectorClock()).build());
        assert fetch(cabin).getValue(RiakObject.class).getValue().toString().equals("Ada");
    }

    static void keepTheShipsLog() throws Exception {
        Location ship = new Location(new Namespace("maps", "ships"), "Skua");
        MapUpdate launch = new MapUpdate().update("crossings", new CounterUpdate(3))
                .update("crew", new SetUpdate().add("Cy").add("Di")).update("afloat", new FlagUpdate(true))
                .update("berth", new MapUpdate().update("port", new RegisterUpdate("Lerwick")));
        riak.execute(new UpdateMap.Builder(ship, launch).build());
        Context seen = riak.execute(new FetchMap.Builder(ship).build()).getContext();
        riak.execute(new UpdateMap.Builder(ship, new MapUpdate().update("crew", new SetUpdate().add("Di"))).build());
        MapUpdate payOff = new MapUpdate().update("crew", new SetUpdate().remove("Cy").remove("Di"));
        RiakMap log = riak.execute(new UpdateMap.Builder(ship, payOff).withContext(seen)
                .withReturnDatatype(true).build()).getDatatype();
        assert log.getSet("crew").view().equals(Set.of(BinaryValue.create("Di"))) : log;
        assert log.getCounter("crossings").view() == 3 && log.getFlag("afloat").view();
        assert log.getMap("berth").getRegister("port").view().toString().equals("Lerwick");

        Location passengers = new Location(new Namespace("hlls", "passengers"), "Skua");
        riak.execute(new UpdateHll.Builder(passengers, new HllUpdate().add("Ada").add("Bo").add("Ada")).build());
        assert riak.execute(new FetchHll.Builder(passengers).build()).getCardinality() == 2;
    }

    public static void main(String[] arguments) throws Exception {
        riak = RiakClient.newClient(Integer.parseInt(arguments[0]), "127.0.0.1");
        try {
            publishTimetable();
            pageThroughTheAfternoon();
            addUpSouthboundFares();
            settleADoubleBooking();
            keepTheShipsLog();
        } finally {
            riak.shutdown().get();
        }
        System.out.println("sailed");
    }
}
